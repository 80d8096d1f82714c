"""Time and peak memory of models in time, at a usual size and at larger ones.

python benchmarks/series.py [--loo] [DESIGN ...]

Each row comes from a new process that has already fitted a small study of the same design. Time is CPU time.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
from markdown_rows import heading, line
from measuring import in_new_process, peak_megabytes, timed

import bayessem as bs

ONE_SERIES = ((1, 1_000), (1, 10_000), (1, 100_000))
DIARIES = ((100, 50), (100, 200), (1_000, 200))


@dataclass(frozen=True)
class Design:
    title: str
    text: str
    values: dict
    sizes: tuple  # persons and occasions
    missing: float = 0.0  # the share of single values
    absent: float = 0.0  # the share of whole rows

    def model(self, persons, occasions):
        """Simulate the data, and return the function that builds their model."""
        options = {"time": "day"} | ({"cluster": "person"} if persons > 1 else {})
        sizes = {"cluster_size": occasions} if persons > 1 else {}
        data = bs.Model(self.text, **options).simulate(persons * occasions, self.values, seed=1, **sizes)
        rng, outcomes = np.random.default_rng(1), [name for name in data if name.startswith("y")]
        data[outcomes] = data[outcomes].mask(rng.random(data[outcomes].shape) < self.missing)
        rows = data[rng.random(len(data)) >= self.absent].dropna(how="all", subset=outcomes)
        return lambda: bs.Model(self.text, rows, **options)


def levels(within, between=""):
    return f"level: 1\n{within}\nlevel: 2\n{between}"


def autoregression(count):
    """Return the text and the values of a vector autoregression."""
    names = [f"y{k}" for k in range(1, count + 1)]
    lines = [" + ".join(names) + " ~ " + " + ".join(f"lag({name})" for name in names)]
    lines += [f"{name} ~~ " + " + ".join(names[:place]) for place, name in enumerate(names) if place]
    return "\n".join(lines), {f"{a}~lag({b})": 0.4 if a == b else 0.2 / count for a in names for b in names}


def within(values):
    return {f"{name}[1]": value for name, value in values.items()}


VAR, VAR_VALUES = autoregression(2)
WIDE, WIDE_VALUES = autoregression(6)
FACTOR = "f =~ y1 + y2 + y3 + y4\nf ~ lag(f)"
RANDOM_VAR = """
y1 ~ rv("a")*lag(y1) + rv("b")*lag(y2)
y2 ~ rv("c")*lag(y1) + rv("d")*lag(y2)
y1 ~~ rv("v")*y1 + y2
y2 ~~ rv("w")*y2"""
RANDOM_VALUES = {"a~1[2]": 0.4, "b~1[2]": 0.1, "c~1[2]": -0.1, "d~1[2]": 0.3, "v~~v[2]": 0.3, "w~~w[2]": 0.3}
RANDOM_VALUES |= {f"{slope}~~{slope}[2]": 0.02 for slope in "abcd"}
DESIGNS = {
    "var": Design("Two variables, 10% of the days absent", VAR, VAR_VALUES, ONE_SERIES, absent=0.1),
    "scattered": Design("The same, 10% of the values missing", VAR, VAR_VALUES, ONE_SERIES, missing=0.1),
    "error": Design(
        "A process with error, 10% missing", "f =~ y\nf ~ lag(f)\ny ~~ y", {"f~lag(f)": 0.8}, ONE_SERIES, missing=0.1
    ),
    "factor": Design("A factor of 4 items, 10% missing", FACTOR, {"f~lag(f)": 0.6}, ONE_SERIES, missing=0.1),
    "fixed": Design("Two variables, random means", levels(VAR, "y1 ~~ y2"), within(VAR_VALUES), DIARIES, absent=0.1),
    "wide": Design("Six variables, random means", levels(WIDE), within(WIDE_VALUES), DIARIES, absent=0.1),
    "random": Design(
        "Two variables, 8 random effects", levels(RANDOM_VAR, "y1 ~~ y2"), RANDOM_VALUES, DIARIES, absent=0.1
    ),
    "random_scattered": Design(
        "The same, 5% of the values missing", levels(RANDOM_VAR, "y1 ~~ y2"), RANDOM_VALUES, DIARIES, missing=0.05
    ),
    "random_factor": Design(
        "A factor of 4 items with a random lag, 5% missing",
        levels('f =~ y1 + y2 + y3 + y4\nf ~ rv("a")*lag(f)', "g =~ y1 + y2 + y3 + y4"),
        {"a~1[2]": 0.4, "a~~a[2]": 0.02},
        DIARIES,
        missing=0.05,
    ),
}


def fitted(make_model):
    fit = make_model().fit(seed=1, cores=1, progress=False)
    fit.summary()
    return fit


def measured(name, with_loo):
    """Return the cells of a design's row. Its sizes rise, so the peak of memory is that of the last."""
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    design, cells = DESIGNS[name], []
    persons, _ = design.sizes[0]
    design.model(min(persons, 20), 120)().fit(draws=20, seed=1, progress=False)
    for size in design.sizes:
        fit, seconds = timed(partial(fitted, design.model(*size)))
        cell = f"{seconds:.1f}" if fit.converged else f"{seconds:.1f}, not converged"
        cells.append(f"{cell} + {timed(fit.loo)[1]:.1f}" if with_loo else cell)
    return design.title, *cells, f"{peak_megabytes():,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    parser.add_argument("--loo", action="store_true", help="add the time of loo()")
    arguments = parser.parse_args()
    for sizes, names in groupby(arguments.designs, lambda name: DESIGNS[name].sizes):
        heading("Model", *(f"{persons:,} × {occasions:,}" for persons, occasions in sizes), "Peak MB")
        for name in names:
            line(*in_new_process(measured, name, arguments.loo))


if __name__ == "__main__":
    main()
