"""Other models that the same data would support as well."""
