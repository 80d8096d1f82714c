"""Bayesian structural equation models that show what the data determine."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from bayessem import datasets
from bayessem.errors import BayesSEMError, BayesSEMWarning
from bayessem.growing import plot_sample_sizes
from bayessem.identification import Identification
from bayessem.model import Model, fit

if TYPE_CHECKING:
    from bayessem.diagnosis import Diagnosis
    from bayessem.fitted import Fit

__all__ = [
    "BayesSEMError",
    "BayesSEMWarning",
    "Diagnosis",
    "Fit",
    "Identification",
    "Model",
    "datasets",
    "fit",
    "plot_sample_sizes",
]
__version__ = version("bayessem")
_LATE = {"Diagnosis": "bayessem.diagnosis", "Fit": "bayessem.fitted"}


def __getattr__(name: str) -> Any:
    """Import the sampler's libraries only when they are needed, as `bayessem identify` needs none."""
    if name not in _LATE:
        raise AttributeError(f"module 'bayessem' has no attribute '{name}'")
    return getattr(import_module(_LATE[name]), name)
