"""What each of the sampler's special devices gains: default fits with it, and with it switched off.

python benchmarks/devices.py [DEVICE ...]

A device is switched off only in the cases where it acts. Costs are counted in gradients, so they hold on any machine.
"""

import json
import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from markdown_rows import heading, line
from scipy.stats import gmean
from speed import WORKLOADS, read

import bayessem as bs
from bayessem.sampling import adaptation, coordinate_choice, effort, modes, preparation, sampler
from bayessem.sampling.nuts import Trajectory
from bayessem.sampling.target import Target
from bayessem.state.fitting import sample_posterior

BOUND = effort.Bound(operations=5e9, gradients=0)  # on further rounds, far below a default fit's
RAW = {"loadings": "normal(0, 10)", "sds": "gamma(1, 0.5)"}  # a user's priors, which are not on a factor's own scale


def nothing(_found, *_):
    return []


def without_warm_up(at_modes, *_):
    adapted, difficulty = at_modes
    return adapted, "plain" if difficulty == "rough" else difficulty


def separately(_combined, search, found):
    search.switches = []
    return found


# Each device is a function, and what replaces its result. The replacement is given the result and the arguments.
DEVICES = {
    "Rotating steps": (sampler, "untried_trajectory", lambda *_: Trajectory()),
    "Fixed integration time": (sampler, "Trajectory", lambda found: replace(found, duration=None)),
    "Warm-up whitening": (preparation, "adaptation_at_modes", without_warm_up),
    "Diagonal whitening": (adaptation, "axis_aligned", lambda _, whitening: whitening),
    "Whitening by group": (adaptation, "owners_of", lambda found, *_: 0 * found),
    "Signed SDs": (coordinate_choice, "signable_rows", lambda *_: frozenset()),
    "Shears": (adaptation, "shears_for", lambda *_: ()),
    "Scale parameters": (preparation, "parameterization_for", lambda found, *_: replace(found, scale_rows={})),
    "No scale parameter for a weak factor": (
        preparation,
        "without_weak_factors",
        lambda _, _table, given, _mode: given,
    ),
    "A factor's own scale": (coordinate_choice, "_has_strong_marker", lambda *_: True),
    "The markers' units": (coordinate_choice, "_has_strong_marker", lambda *_: False),
    "Ridge coordinates": (adaptation.Adaptation, "straightened", lambda *_: None),
    "Non-centred regressions": (coordinate_choice, "funnels_of", nothing),
    "Random starts": (modes.ModeSearch, "_random_starts", nothing),
    "Sign changes": (modes.ModeSearch, "_neighbours", lambda _, search, mode, _top: list(search._loop_starts(mode))),
    "Loops: negated equations": (modes, "past_infinity", nothing),
    "Loops: past the singularity": (modes, "past_singularity", nothing),
    "Second solutions": (modes.ModeSearch, "_other_solutions", nothing),
    "Independent modes": (modes.ModeSearch, "_combined", separately),
}


def exactly(cov, columns, n):
    """Return n cases whose covariance matrix is `cov`."""
    z = np.random.default_rng(0).normal(size=(n, len(cov)))
    white = np.linalg.qr(z - z.mean(axis=0))[0] * np.sqrt(n)
    return pd.DataFrame(white @ np.linalg.cholesky(cov).T, columns=columns.split())


def standard_cases():
    """The workloads and the conformance cases, but for ordinal ones."""
    files = sorted((Path(__file__).parents[1] / "tests" / "references" / "cases").glob("*.json"))
    cases = WORKLOADS | {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in files}
    return {
        name: (case["syntax"], case.get("data") and read(case["data"].replace("bfi", "big_five")), case.get("options"))
        for name, case in cases.items()
        if case["needs"] != "ordinal"
    }


def hard_cases():
    """The posteriors that the devices were made for."""
    pupils, pair, rng = read("holzinger.csv"), [[2.04, 0.96], [0.96, 1.95]], np.random.default_rng(0)
    abilities, democracy = WORKLOADS["holzinger"]["syntax"], WORKLOADS["democracy"]["syntax"]
    faint, weak = pupils.assign(m=pupils["x7"] + 0.15 * pupils["x4"]), "f =~ m + x4 + x5 + x6"
    loadings = np.array([0.03, 0.8, 0.8, 0.8])
    useless = exactly(np.outer(loadings, loadings) + np.diag(1 - loadings**2), "m x4 x5 x6", 300)
    two_factors = exactly(np.kron(np.eye(2), np.full((3, 3), 0.6)) + 0.4 * np.eye(6), "a b c d e g", 200)
    unclustered = read("twolevel.csv").head(600).assign(cluster=rng.integers(60, size=600))
    levels = "level: 1\nfw =~ y1 + y2 + y3\nlevel: 2\nfb =~ y1 + y2 + y3"
    cycle, reciprocal = "y1 ~ a*y3; y2 ~ b*y1; y3 ~ c*y2\n", "y1 ~ a*y2 + c*x1; y2 ~ b*y1 + d*x2; y1 ~~ y2"
    cycled = bs.Model(cycle).simulate(1000, {"a": 0.5, "b": 0.6, "c": 0.7}, seed=1)
    moving = "".join(f"e{k} =~ 1*y{k} + w*y{k + 1}; e{k} ~~ v*e{k}; y{k} ~~ 0*y{k}\n" for k in (1, 2))
    moving += "e0 =~ NA*y1 + w*y1; e3 =~ 1*y3; e0 ~~ v*e0; e3 ~~ v*e3; y3 ~~ 0*y3; w > 0.6"
    lagged = exactly([[1.25, 0.5, 0], [0.5, 1.25, 0.5], [0, 0.5, 1.25]], "y1 y2 y3", 1000)
    shared = {"group": "g", "group_equal": ["loadings", "intercepts"]}

    def loop(n, *paths):
        return reciprocal, bs.Model(reciprocal).simulate(n, dict(zip("abcd", paths, strict=True)), seed=1), {}

    def groups(cases, count):
        return pd.concat([cases.assign(g=f"g{k}") for k in range(count)])

    factor_models = {
        "Heywood case": ("f =~ a + b + c", exactly([[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]], "a b c", 200), {}),
        "60 cases": (abilities, pupils.head(60), {}),
        "weak marker": (weak, faint, {}),
        "weak marker of an outcome": (weak + "\nf ~ x1", faint, {}),
        "useless marker": (weak, useless, {}),
        "useless marker in 5 groups": (weak, groups(useless, 5), {"group": "g"}),
        "no marker": ("f =~ NA*x4 + x5 + x6", pupils, {}),
        "two indicators": ("f =~ Y + E", exactly(pair, "Y E", 500), {}),
        "one factor for two": ("f =~ NA*a + b + c + d + e + g\nf ~~ 1*f", two_factors, {}),
        "no factor between clusters": (levels, unclustered, {"cluster": "cluster"}),
    }
    factor_models |= {
        f"{name}, user's priors": (text, cases, options | {"priors": RAW})
        for name, (text, cases, options) in factor_models.items()
    }
    return factor_models | {
        "holzinger, user's priors": (abilities, pupils, {"priors": RAW}),
        "democracy, user's priors": (democracy, read("democracy.csv"), {"priors": RAW}),
        **{f"ridge of {n} cases": ("f =~ Y + E", exactly(pair, "Y E", n), {"std_lv": True}) for n in (100, 10_000)},
        **{f"regression on {n} cases": ("x1 ~ x2 + x3", pupils.head(n), {}) for n in (2, 3, 4, 6)},
        "20 groups": ("f =~ x4 + x5 + x6 + x1", groups(pupils.head(150), 20), shared),
        "cycle": (cycle, cycled, {}),
        "cycle with a bound": (cycle + "a > 1", cycled, {}),
        "moving average with a bound": (moving, lagged, {"orthogonal": True}),
        "loop with a minor mode": loop(300, -0.37, 1.09, 0.15, 0.6),
        "loop with two modes": loop(2000, 3.38, -0.57, 0.05, 0.6),
        "weak instruments": loop(200, 0.5, 0.4, 0.1, 0.1),
        "one weak instrument": loop(300, 0.5, 0.4, 0.6, 0.08),
        "strong feedback": loop(500, 1.5, 1.2, 0.5, 0.5),
        "negative feedback": loop(500, -2.0, 1.5, 0.3, 0.3),
    }


CASES = {"standard": standard_cases(), "hard": hard_cases()}


@dataclass(frozen=True)
class Outcome:
    cost: float  # gradients for each effective draw of the worst parameter, with the search and the warm-up
    converged: bool
    values: np.ndarray
    acted: frozenset


@cache
def record_of(kind, name):
    text, cases, options = CASES[kind][name]
    return bs.Model(text, cases, **options or {}).record


@cache
def fit(kind, name, off=None):
    """Sample with one device switched off, and note which of the others acted."""
    counts, acted, run_nuts, evaluate = Counter(), set(), sampler.run_nuts, Target.evaluate

    def counted_nuts(target, settings, *arguments):
        trace = run_nuts(target, settings, *arguments)
        draws = settings.chains * (settings.tune + settings.draws)
        counts["gradients"] += trace.statistics["n_steps"].mean() * draws * len(target.whitenings)
        return trace

    def counted_evaluate(target, points):
        counts["gradients"] += len(points) * len(target.whitenings)
        return evaluate(target, points)

    def switched(device, owner, attribute, without):
        usual = getattr(owner, attribute)

        def call(*arguments, **keywords):
            found = usual(*arguments, **keywords)
            if device == off:
                return without(found, *arguments)
            found = list(found) if hasattr(found, "__next__") else found
            with patch.dict(counts):  # the comparison's own gradients do not count
                if not off and repr(found) != repr(without(found, *map(copy, arguments))):
                    acted.add(device)
            return found

        return patch.object(owner, attribute, call)

    with ExitStack() as stack:
        stack.enter_context(patch.object(sampler, "run_nuts", counted_nuts))
        stack.enter_context(patch.multiple(effort, WITH_HOPE=BOUND, WITHOUT_HOPE=BOUND))
        stack.enter_context(patch.object(Target, "evaluate", counted_evaluate))
        for device in [off] if off else DEVICES:
            stack.enter_context(switched(device, *DEVICES[device]))
        posterior, _ = sample_posterior(record_of(kind, name), seed=1)
    state, values = posterior.convergence, posterior.values[list(posterior.spec.table.independent)]
    return Outcome(counts["gradients"] / state.ess, state.converged, values.reshape(len(values), -1), frozenset(acted))


def distance(one, other):
    """Return the largest difference between two fits' distribution functions, at each parameter's deciles."""
    shares = np.arange(1, 10) / 10
    deciles = np.quantile(one.values, shares, axis=1)
    return np.abs((other.values < deciles[:, :, None]).mean(axis=2) - shares[:, None]).max()


def cells(device):
    pairs = {
        kind: [(fit(kind, name), fit(kind, name, device)) for name in names if device in fit(kind, name).acted]
        for kind, names in CASES.items()
    }
    for own in pairs.values():
        ratios = [without.cost / usual.cost for usual, without in own]
        yield f"{gmean(ratios):,.1f}× in {len(own)}, up to {max(ratios):,.1f}×" if own else ""
    every = [pair for own in pairs.values() for pair in own]
    yield " / ".join(str(sum(not outcome.converged for outcome in side)) for side in zip(*every, strict=True))
    yield f"{max(distance(*pair) for pair in every):.2f}"


def main():
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    heading("Device", "Cost without it: standard cases", "Hard cases", "Unconverged, with / without", "Distance")
    for device in sys.argv[1:] or DEVICES:
        line(device, *cells(device))


if __name__ == "__main__":
    main()
