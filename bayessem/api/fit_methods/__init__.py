"""The methods of `Fit` that belong to one kind of model or question."""
