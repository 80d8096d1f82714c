"""The general evaluator, which computes the likelihood of any model. Start at `evaluator.py`."""
