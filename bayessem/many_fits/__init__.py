"""Functions that run several fits, or compare them."""
