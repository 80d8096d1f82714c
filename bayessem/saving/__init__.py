"""A fit to one NetCDF file, and back. docs/saving.md describes the format."""

from bayessem.saving.reading import read_fit
from bayessem.saving.writing import save

__all__ = ["read_fit", "save"]
