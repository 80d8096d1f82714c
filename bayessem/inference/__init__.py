"""A specification and a sample to draws. No other package imports PyMC, PyTensor, numba or nutpie."""
