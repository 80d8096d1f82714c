"""Time and peak memory of models in time, at a usual size and at larger ones.

python benchmarks/series.py [DESIGN ...]

Each figure comes from a new process that has already fitted a small study of the same design. Time is CPU time.
"""

import argparse
import warnings
from dataclasses import dataclass, field

import numpy as np
from markdown_rows import heading, line
from measuring import in_new_process, peak_megabytes, timed

import bayessem as bs

ONE_SERIES = ((1, 1_000), (1, 10_000), (1, 100_000))
DIARIES = ((100, 50), (1_000, 20), (1_000, 200))


@dataclass(frozen=True)
class Design:
    title: str
    text: str
    values: dict
    sizes: tuple  # persons and occasions
    missing: float = 0.0  # the share of single values
    absent: float = 0.0  # the share of whole rows
    options: dict = field(default_factory=dict)

    def model(self, persons, occasions):
        options = {"time": "day"} | ({"cluster": "person"} if persons > 1 else {}) | self.options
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
    "error": Design("A process with error", "f =~ y\nf ~ lag(f)\ny ~~ y", {"f~lag(f)": 0.8}, ONE_SERIES, missing=0.1),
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


def measured(name, persons, occasions):
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    design = DESIGNS[name]
    design.model(min(persons, 20), 120)().fit(draws=20, seed=1, progress=False)
    make = design.model(persons, occasions)

    def fitted():
        fit = make().fit(seed=1, cores=1, progress=False)
        fit.summary()
        return fit

    fit, seconds = timed(fitted)
    of_fit = f"{seconds:.1f}", f"{peak_megabytes():,.0f}", "yes" if fit.converged else "no"
    return *of_fit, f"{timed(fit.loo)[1]:.1f}", f"{peak_megabytes():,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), help=", ".join(DESIGNS))
    names = parser.parse_args().designs
    heading("Model", "Persons × occasions", "The fit, s", "Peak MB", "Converged", "`loo()`, s", "Peak MB")
    for name in names:
        for place, (persons, occasions) in enumerate(DESIGNS[name].sizes):
            title = "" if place else DESIGNS[name].title
            line(title, f"{persons:,} × {occasions:,}", *in_new_process(measured, name, persons, occasions))


if __name__ == "__main__":
    main()
