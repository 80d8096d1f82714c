"""The fast path for outcomes of any family at one level, and their checks of fit. Start at `fast_path.py`."""
