"""What `Fit.transitions()` returns."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing, spelled_as, suggest
from bayessem.posterior.derived.classes import class_labels
from bayessem.posterior.derived.transitions import Moves, Pair, Route
from bayessem.posterior.quantities import Estimates, Interval, Quantities
from bayessem.show.colours import MEANINGS, SIGNS
from bayessem.show.document import Document, Element, Grid, Paragraph, Shown
from bayessem.show.frames import grid_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SPELLED = 6  # waves of a path, beyond which a stay in one class is written once


class Transitions(Shown):
    """The chances of moving between classes, and the commonest paths.

    Examples
    --------
    >>> visits = bs.datasets.liver().pivot(index="patient", columns="year", values="bilirubin")
    >>> logs = visits[[0, 1]].transform("log").add_prefix("y")
    >>> fit = bs.fit("a =~ y0; b =~ y1; b ~ a", logs, classes={"a": 2, "b": 2}, invariant=True, seed=1)
    >>> moves = fit.transitions()
    >>> moves.tables["a", "b"].shape, moves.paths.index[0]
    ((2, 2), '1 → 1')
    """

    def __init__(
        self,
        by_group: Sequence[Moves],
        at: Mapping[str, Any],
        routes: Sequence[Route],
        paths: int,
        status: pd.Series,
        chains: int,
        interval: Interval,
    ) -> None:
        self._by_group, self._at, self._routes, self._path_count = by_group, at, routes, paths
        self._interval = interval
        self._names: dict[tuple[Moves, Pair], list[str]] = {}
        draws: dict[str, Floats] = {}
        for moves in by_group:
            for pair in moves.joints:
                of_pair = moves.transitions(pair)
                self._names[moves, pair] = list(of_pair)
                draws |= {name: flat.reshape(chains, -1) for name, flat in of_pair.items()}
        self._estimates = Estimates(Quantities(draws), status.reindex(list(draws), fill_value="identified"))

    def summary(self) -> pd.DataFrame:
        """Return a row for each cell of each table, laid out and named as in the fit's summary.

        Examples
        --------
        >>> logs = bs.datasets.liver().pivot(index="patient", columns="year", values="bilirubin").transform("log")
        >>> options = {"classes": {"a": 2, "b": 2}, "invariant": True, "seed": 1}
        >>> fit = bs.fit("a =~ y0; b =~ y1; b ~ a", logs.add_prefix("y"), **options)
        >>> fit.transitions().summary().index[0]
        'transition(a, b)[1,1]'
        """
        return self._estimates.quantities.summary(self._interval).assign(status=self._estimates.status)

    def draws(self, name: str) -> Floats:
        """Return one cell's (chain, draw) array. Those at other values of `at` come from the same draws of the fit.

        Examples
        --------
        >>> logs = bs.datasets.liver().pivot(index="patient", columns="year", values="bilirubin").transform("log")
        >>> options = {"classes": {"a": 2, "b": 2}, "invariant": True, "seed": 1}
        >>> fit = bs.fit("a =~ y0; b =~ y1; b ~ a", logs.add_prefix("y"), **options)
        >>> fit.transitions().draws("transition(a, b)[1,2]").ndim
        2
        """
        draws = self._estimates.quantities.draws
        known = spelled_as(name, draws)
        if known is None:
            advice = suggest(str(name), draws) or f" They are named like '{next(iter(draws))}'."
            raise BayesSEMError(f"'{name}' is no cell of these tables.{advice}")
        return draws[known].copy()

    @property
    def tables(self) -> dict[tuple[str, ...], pd.DataFrame]:
        """The posterior means, from the rows to the columns, by their two variables and then any group.

        Examples
        --------
        >>> logs = bs.datasets.liver().pivot(index="patient", columns="year", values="bilirubin").transform("log")
        >>> options = {"classes": {"a": 2, "b": 2}, "invariant": True, "seed": 1}
        >>> fit = bs.fit("a =~ y0; b =~ y1; b ~ a", logs.add_prefix("y"), **options)
        >>> fit.transitions().tables["a", "b"].sum(axis=1).round(6).tolist()
        [1.0, 1.0]
        """
        return {
            (*pair, *filter(None, [moves.group])): _square(moves, pair, self._moments.loc[names, "mean"])
            for (moves, pair), names in self._names.items()
        }

    @cached_property
    def paths(self) -> pd.DataFrame:
        """The commonest paths through the waves, each with the share of the population that takes it.

        Examples
        --------
        >>> logs = bs.datasets.liver().pivot(index="patient", columns="year", values="bilirubin").transform("log")
        >>> options = {"classes": {"a": 2, "b": 2}, "invariant": True, "seed": 1}
        >>> fit = bs.fit("a =~ y0; b =~ y1; b ~ a", logs.add_prefix("y"), **options)
        >>> fit.transitions().paths.index[0]
        '1 → 1'
        """
        frames = {}
        for moves, waves in self._routes:
            labels, shares = moves.flow(waves).labels, moves.commonest_paths(waves, self._path_count)
            by_name = {_spelled(labels, path): draws for path, draws in shares.items()}
            frames[moves.group] = Quantities(by_name).moments(self._interval).rename_axis("path")
        return frames[None] if None in frames else pd.concat(frames, names=["group"])

    def plot(self) -> "Figure":
        """Plot the classes' shares at each wave, joined by bands as wide as the shares that move.

        Examples
        --------
        >>> logs = bs.datasets.liver().pivot(index="patient", columns="year", values="bilirubin").transform("log")
        >>> options = {"classes": {"a": 2, "b": 2}, "invariant": True, "seed": 1}
        >>> fit = bs.fit("a =~ y0; b =~ y1; b ~ a", logs.add_prefix("y"), **options)
        >>> figure = fit.transitions().plot()
        """
        from bayessem.show.flows import flow_figure

        return flow_figure([route.flow for route in self._routes])

    @cached_property
    def _moments(self) -> pd.DataFrame:
        return self._estimates.quantities.moments(self._interval).assign(status=self._estimates.status)

    def _document(self) -> Document:
        setting = listing([f"{name} = {value}" for name, value in self._at.items()])
        headline = f"The chance of each column's class, given the row's{', at ' + setting if setting else ''}."
        notes = f"Posterior means, with {self._interval} intervals."
        if any(moves.network.predictors for moves in self._by_group):
            notes += f" {'Any other' if setting else 'The'} predictors vary as they do in the sample."
        signs = " ".join(text for status, text in MEANINGS.items() if status in set(self._estimates.status))
        return [
            Paragraph(headline, strong=True),
            *self._table_elements(),
            Paragraph(f"{notes} {signs}".strip()),
            Paragraph(self._path_caption),
            grid_for(self.paths, self._interval),
        ]

    @property
    def _path_caption(self) -> str:
        waves, proviso = self._routes[0].waves, self._by_group[0].proviso_on_paths
        return f"The commonest paths from {waves[0]} to {waves[-1]}, with their shares{proviso}:"

    def _table_elements(self) -> Iterator[Element]:
        """A table that is the same between several waves is shown once."""
        for (group, cells), alike in groupby(self._names, lambda key: (key[0].group, self._cells(key))):
            (moves, pair), *others = alike
            table = _square(moves, pair, cells)
            title = f"{group}: from" if group else "From"
            title += f" {pair[0]} to {pair[1]}"
            if others:
                title += f", and the same for {listing([f'{b} to {c}' for _, (b, c) in others], 3)}"
            yield Paragraph(title)
            rows = [[f"from {label}", *row] for label, row in table.iterrows()]
            yield Grid(["", *(f"to {label}" for label in table.columns)], "<" * (1 + table.shape[1]), rows)

    def _cells(self, key: tuple[Moves, Pair]) -> list[str]:
        rows = self._moments.loc[self._names[key], ["mean", "lower", "upper", "status"]]
        return [
            "" if np.isnan(mean) else f"{mean:.3f} ({lower:.3f}, {upper:.3f}){SIGNS.get(status, '')}"
            for mean, lower, upper, status in rows.itertuples(index=False)
        ]


def _square(moves: Moves, pair: Pair, cells: Any) -> pd.DataFrame:
    rows, columns = (class_labels(moves.network.by_name[name]).rename(name) for name in pair)
    return pd.DataFrame(np.reshape(list(cells), (len(rows), len(columns))), rows, columns)


def _spelled(labels: Sequence[Sequence[Any]], path: Sequence[int]) -> str:
    """Write a path as `1 → 1 → 2`, or a long one as `1 (7 waves) → 2`."""
    steps = [str(of_wave[number]) for of_wave, number in zip(labels, path, strict=True)]
    if len(steps) > _MOST_SPELLED:
        stays = [(label, len(list(run))) for label, run in groupby(steps)]
        steps = [label if length == 1 else f"{label} ({length} waves)" for label, length in stays]
    return " → ".join(steps)
