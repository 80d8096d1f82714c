"""What follows from a table with latent classes: its independent parts, its rows by class, and its submodels."""
