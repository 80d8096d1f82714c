"""Bayesian structural equation models that show what the data determine."""

from bayessem import datasets
from bayessem.errors import BayesSEMError
from bayessem.fitted import Fit
from bayessem.model import Model, fit

__all__ = ["BayesSEMError", "Fit", "Model", "datasets", "fit"]
