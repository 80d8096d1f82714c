"""What each design hands to the kernels: its sufficient statistics, and the moments to set against them."""
