"""Bayesian structural equation models that show what the data determine."""

from importlib.metadata import version

import lazy_loader

# The names in __init__.pyi are imported on first use, as `bayessem identify` needs none of the sampler's libraries.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version("bayessem")
