"""What users hold: `Model` and `Fit`, which are thin fronts over the records in `state`."""
