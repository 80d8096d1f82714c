"""Random studies with untidy data, and the properties that every fit must have. See docs/contributing.md."""
