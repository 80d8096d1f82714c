"""The CPU time of each step after a fit, in fits. A star marks a step that takes longer than it may.

python benchmarks/steps.py [WORKLOAD ...] [--steps STEP ...]
"""

import argparse
import gc
import io
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
from growth import factor_data, groups
from markdown_rows import heading, line
from measuring import timed
from speed import WORKLOADS, read

import bayessem as bs

UNIT = 1.2  # CPU seconds that any step may take
GROUPS = "log_likelihood", "log_prior", "posterior_predictive", "prior", "prior_predictive"


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def saved(fit):
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder) / "fit.nc")


def explored(fit):
    with tempfile.TemporaryDirectory() as folder:
        bs.explore(fit.model, Path(folder) / "page.html", seed=1, progress=False)


PLAIN = "r_squared reliability effects scores measures residuals omitted_paths loo predictive_check sensitivity"
STEPS = {
    "standardized": lambda fit: fit.summary(standardized=True),
    **{name: getattr(bs.Fit, name) for name in [*PLAIN.split(), "diagnose", "effective_prior", "implications"]},
    "bounds": lambda fit: repr(fit.bounds(fit.summary().index[0])),  # printing adds the standard errors
    "diagram": lambda fit: fit.diagram().svg,
    "plot_ridge": lambda fit: drawn(fit.plot_ridge()),
    "plot_identification": lambda fit: drawn(fit.plot_identification()),
    "plot_predictive": lambda fit: drawn(fit.plot_predictive()),
    **{name: lambda fit, name=name: fit.add_groups(name) for name in GROUPS},
    "save": saved,
    "explore": explored,
    "report": bs.Fit.report,
}


def without_scale(text, data, options):
    return text.replace("=~ ", "=~ NA*", 1), data, options


OTHERS = {
    "groups": lambda: groups(20),
    "groups_no_scale": lambda: without_scale(*groups(20)),
    "indicators_no_scale": lambda: without_scale(*factor_data(2000, 6, 10), {}),
}


def workload(name):
    work = WORKLOADS.get(name)
    return (work["syntax"], read(work["data"]), work["options"]) if work else OTHERS[name]()


def as_fitted(fit):
    """Return a copy that knows what `fit()` has worked out, and nothing from any other step."""
    analysis = replace(fit.analysis)
    vars(analysis).update({name: value for name, value in vars(fit.analysis).items() if name != "derived"})
    return bs.Fit(fit.model, analysis)


def costs(text, data, options, steps):
    """Return each step's cell of the table. A fit is `Model`, a default `fit()` and `summary()`."""
    gc.collect()
    fit, fitting = timed(lambda: bs.fit(text, data, seed=1, progress=False, **options))
    fitting += timed(fit.summary)[1]
    cells = []
    for name in steps:
        gc.collect()  # or one step pays for the garbage of those before
        try:
            seconds = timed(lambda name=name: STEPS[name](as_fitted(fit)))[1]
        except bs.BayesSEMError:  # such as effects(), with no regression
            cells.append("")
            continue
        cells.append(f"{seconds / fitting:.1f}" + "*" * (seconds > max(UNIT, (5 if name == "report" else 2) * fitting)))
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, "groups"])
    parser.add_argument("--steps", nargs="+", default=list(STEPS), choices=list(STEPS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    costs("f =~ x1 + x2; x3 ~ x4", bs.datasets.holzinger(), {}, arguments.steps)  # imports, fonts and compiled code
    for name in arguments.workloads:  # and each design's kernels
        bs.fit(*workload(name)[:2], draws=20, progress=False, **workload(name)[2])
    columns = [costs(*workload(name), arguments.steps) for name in arguments.workloads]
    heading("Step", *(f"`{name}`" for name in arguments.workloads))
    for row in zip((f"`{name}`" for name in arguments.steps), *columns, strict=True):
        line(*row)


if __name__ == "__main__":
    main()
