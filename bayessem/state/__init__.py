"""The frozen records behind a `Model` and a `Fit`, and the sampling that leads from one to the other."""
