"""A survey's weights and clusters. `sampling/sandwich.py` corrects the spread of the draws for them."""
