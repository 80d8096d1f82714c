"""The fast path for series of normal variables."""
