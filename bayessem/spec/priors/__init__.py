"""The prior of every parameter, and the pilot estimate from which the defaults take their size."""
