"""Files, frames and published moments to a checked sample and its sufficient statistics."""
