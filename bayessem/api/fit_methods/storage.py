"""The draws for ArviZ, and on disk."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

import xarray as xr

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.posterior.datatree import tree_of
from bayessem.state.analysis import Analysis
from bayessem.state.optional_groups import GROUPS, add_optional_groups

if TYPE_CHECKING:
    pass


class StorageMethods:
    analysis: Analysis

    @cached_property
    def idata(self) -> xr.DataTree:
        """The ArviZ DataTree, with the variables of `Model.to_pymc()`. See `add_groups` for more.

        Examples
        --------
        >>> list(bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).idata.children)
        ['posterior', 'sample_stats']
        """
        return tree_of(self.analysis.posterior)

    def add_groups(self, *names: str) -> xr.DataTree:
        """Add groups to `idata`, and return it.

        They are `log_likelihood`, `log_prior`, `posterior_predictive`, `prior` and `prior_predictive`. With large
        data a predictive group holds only some of the draws, unless `log_likelihood` is there too, for `az.loo_pit`.

        Examples
        --------
        >>> "log_prior" in bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).add_groups("log_prior").children
        True
        """
        for name in names:
            if name not in GROUPS:
                advice = f"{suggest(str(name), GROUPS)} The groups are {listing(GROUPS)}."
                raise BayesSEMError(f"There is no group '{name}'.{advice}")
            self.analysis.model.require(f"add_groups('{name}')")
        add_optional_groups(self.idata, self.analysis, names)
        return self.idata

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, its model and its data to one NetCDF file, which `bs.load` and ArviZ open.

        Examples
        --------
        >>> bs.fit("x4 ~ b*x1", bs.datasets.holzinger(), seed=1).save("fit.nc")
        >>> bs.load("fit.nc").seed
        1
        """
        from bayessem.saving import save

        save(self.analysis, self.idata, path)
