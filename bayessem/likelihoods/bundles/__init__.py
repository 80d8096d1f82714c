"""Products of answers' probabilities, tabulated for bundles of items. Grids and latent classes both sum over them."""
