"""The page of `explore()`. The template draws it from data, and sets all text as text."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.plot_data import title_of
from bayessem.posterior.identification.ridge_path import Walk
from bayessem.show import colours
from bayessem.spec.description.table import Table

POINTS, BINS = 1000, 32
MOST_PARAMETERS, MOST_VARIABLES, MOST_BLOCKS = 14, 8, 4


@dataclass(frozen=True, slots=True)
class Stop:
    """One place of the slider for the sample size, with a posterior for each width of the priors."""

    n: int
    is_own_data: bool
    walk: Walk
    posteriors: Sequence[Posterior]
    converged: Sequence[bool]


def explorer_page(
    syntax: str,
    diagram: str,
    pair: tuple[str, str],
    stops: Sequence[Stop],
    widths: Sequence[float],
    usual: int,
    priors: Sequence[Posterior],
    widened: str,
) -> str:
    """`usual` is the place of the width to start with, and `priors` has draws for each width of what is `widened`."""
    table = priors[0].spec.table
    framed = [*(stop.posteriors[usual] for stop in stops), *stops[-1].posteriors]
    windows = [_window([posterior.draws(name) for posterior in framed]) for name in pair]
    travel = np.ptp(stops[-1].walk.values, axis=1) / [priors[0].spec.unit(row) for row in range(len(table.parameters))]
    rows = sorted(sorted(table.free, key=lambda row: -travel[row].round(4))[:MOST_PARAMETERS])
    data = {
        "axes": [{"name": title_of(table, name), "window": window} for name, window in zip(pair, windows, strict=True)],
        "parameters": [title_of(table, table.parameters[row].name) for row in rows],
        "blocks": [{"title": b.title, "names": b.observed[:MOST_VARIABLES]} for b in table.blocks[:MOST_BLOCKS]],
        "widths": widths,
        "usual": usual,
        "widened": widened,
        "priors": [_density(prior.draws(pair[0]), windows[0], BINS // 4) for prior in priors],
        "stops": [_stop(table, stop, pair, rows, windows[0]) for stop in stops],
    }
    template = Template(files(__package__).joinpath("explorer.html").read_text(encoding="utf-8"))
    return template.substitute(
        syntax=escape(syntax.strip("\n")),
        diagram=diagram,
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"),
        script=files(__package__).joinpath("explorer.js").read_text(encoding="utf-8"),
        blue=colours.BLUE,
        vermilion=colours.VERMILION,
        grey=colours.GREY,
    )


def _stop(table: Table, stop: Stop, pair: tuple[str, str], rows: Sequence[int], window: list[float]) -> dict[str, Any]:
    walk = stop.walk
    return {
        "n": stop.n,
        "isOwnData": stop.is_own_data,
        "isRidge": walk.is_ridge,
        "path": [_short(table.on_arrays(table.expression(name), walk.values) + 0 * walk.values[0]) for name in pair],
        "values": _short(walk.values[list(rows)].T),
        "logLikelihoods": walk.log_likelihoods.round(3).tolist(),
        "covariances": [_short(cov[:, :MOST_VARIABLES, :MOST_VARIABLES]) for cov in walk.covariances[:MOST_BLOCKS]],
        "fits": [
            _fit(posterior, pair, window) | {"converged": converged}
            for posterior, converged in zip(stop.posteriors, stop.converged, strict=True)
        ],
    }


def _fit(posterior: Posterior, pair: tuple[str, str], window: list[float]) -> dict[str, Any]:
    x, y = (posterior.draws(name).ravel() for name in pair)
    step = math.ceil(len(x) / POINTS)
    return {
        "draws": [_short(x[::step]), _short(y[::step])],
        "density": _density(x, window, BINS),
        "interval": _short(np.nanquantile(x, [0.025, 0.975])),
        "median": float(np.nanmedian(x)),
    }


def _window(by_fit: Sequence[Floats]) -> list[float]:
    ends = np.array([np.nanquantile(draws, [0.005, 0.995]) for draws in by_fit])
    margin = 0.08 * np.ptp(ends) or 1.0
    return [float(ends.min() - margin), float(ends.max() + margin)]


def _density(draws: Floats, window: Sequence[float], bins: int) -> list[float]:
    counts = np.histogram(draws[np.isfinite(draws)], bins, (window[0], window[1]))[0]
    return _short(counts * bins / draws.size)


def _short(values: Floats) -> Any:
    """Return nested lists with five digits, and with null where a value is undefined."""
    return np.frompyfunc(lambda value: float(f"{value:.5g}") if np.isfinite(value) else None, 1, 1)(values).tolist()
