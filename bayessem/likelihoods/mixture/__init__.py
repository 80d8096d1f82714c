"""Latent classes: their sum for the sampler (`fast_path.py`), and for every other result (`class_sum.py`)."""
