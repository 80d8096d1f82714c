"""The methods of `Fit`, with one file for each question or kind of model."""
