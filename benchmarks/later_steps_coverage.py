"""Coverage of `by_class()` and `class_predictors()`. It prints the table on later steps in docs/calibration.md.

Usage: python benchmarks/later_steps_coverage.py [--replications N] [--only NAME ...]

Three classes, of about 50%, 30% and 20%, answer six binary items. They depend on a normal and a binary predictor. One
outcome is exponential within each class, with unequal SDs, and one is binary. Each replication fits the classes anew.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from markdown_rows import heading, line
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax

import bayessem as bs

ITEMS = ["a", "b", "c", "d", "e", "f"]
PROFILES = np.array([[-1, -1, -1, -1, -1, -1], [1, 1, 1, -1, -1, -1], [1, 1, 1, 1, 1, 1]])
LOG_ODDS = {"1": [0.6, 0.7, 0], "x": [-0.9, -0.4, 0], "z": [0.8, -0.3, 0]}
MEANS, SDS, RISKS, SLOPE = np.array([0, 1, 2.4]), np.array([1, 1.3, 1.6]), np.array([0.1, 0.3, 0.5]), 0.5
DESIGNS = {
    "High entropy": {"rows": 500, "strength": 2.2},
    "Modest entropy": {"rows": 1000, "strength": 1.25},
    "Weights, 50 clusters": {"rows": 2000, "strength": 1.6, "clusters": 50},
}
COLUMNS = ["Skewed means", "Their differences", "Probabilities", "Adjusted means", "Slopes", "Slopes, with gaps"]


def sample(seed, rows, strength, clusters=0):
    """With clusters, these share half of the variance of `x`, and a high outcome makes a row likelier to be drawn."""
    rng = np.random.default_rng(seed)
    x, z, area = rng.normal(size=rows), rng.integers(0, 2, rows), np.arange(rows) % max(clusters, 1)
    if clusters:
        x = (x + rng.normal(size=clusters)[area]) / 2**0.5
    chances = softmax(np.column_stack([np.ones(rows), x, z]) @ list(LOG_ODDS.values()), axis=1)
    classes = (chances.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    data = pd.DataFrame(rng.random((rows, 6)) < expit(strength * PROFILES[classes]), columns=ITEMS).astype(int)
    y = MEANS[classes] + SDS[classes] * (rng.exponential(size=rows) - 1)
    data = data.assign(x=x, z=z, y=y, event=rng.random(rows) < RISKS[classes], confounded=y + SLOPE * x, area=area)
    # Whether a predictor is missing depends on the answers, so that the complete rows alone would mislead.
    data["x_gaps"] = data["x"].mask(rng.random(rows) < expit(-2 + 2 * data["a"] * data["z"]))
    data["z_gaps"] = data["z"].mask(rng.random(rows) < expit(-2.5 + 1.5 * data["d"]))
    if not clusters:
        return data, {}
    chance = np.where(y > 1, 0.9, 0.3)
    return data.assign(w=1 / chance)[rng.random(rows) < chance], {"sampling_weights": "w", "cluster": "area"}


def numbers_of_classes(fit, strength):
    """Return the fit's number for each true class."""
    thresholds = np.array([[fit.draws(f"{item}|t1[{k}]").mean() for item in ITEMS] for k in (1, 2, 3)])
    distances = np.square(strength * PROFILES[:, None] + thresholds).sum(axis=2)
    return linear_sum_assignment(distances)[1] + 1


def comparisons(fit, data, numbers):
    """Yield, for each of the `COLUMNS`, the (quantity, draw) draws and the true values."""

    def means(result, name):
        return np.array([result.draws(f"{name}~1[{k}]").ravel() for k in numbers])

    def slopes(names):
        result = fit.class_predictors(names, data)
        log_odds = [
            [
                result.draws(f"class~{name}[{k}]").ravel() if k < 3 else np.zeros(fit.draws("share[1]").size)
                for k in numbers
            ]
            for name in names
        ]
        against_last = np.array(log_odds)[:, :2] - np.array(log_odds)[:, 2:]
        return against_last.reshape(4, -1), np.array([*LOG_ODDS["x"][:2], *LOG_ODDS["z"][:2]])

    outcomes, first, second = fit.by_class(["y", "event"], data), [0, 0, 1], [1, 2, 2]
    yield means(outcomes, "y"), MEANS
    yield means(outcomes, "y")[first] - means(outcomes, "y")[second], MEANS[first] - MEANS[second]
    yield means(outcomes, "event"), RISKS
    yield means(fit.by_class("confounded", data, covariates="x"), "confounded"), MEANS
    yield slopes(["x", "z"])
    yield slopes(["x_gaps", "z_gaps"])


def replication(seed, design):
    """Return the entropy, and each quantity's column, whether its interval covers, its error and its SD."""
    data, options = sample(seed, **design)
    fit = bs.fit(" + ".join(ITEMS) + " | t1", data, classes=3, link="logit", seed=seed, cores=1, **options)
    records = []
    found = comparisons(fit, data, numbers_of_classes(fit, design["strength"]))
    for column, (draws, truths) in zip(COLUMNS, found, strict=True):
        low, median, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=1)
        covers = (low <= truths) & (truths <= high)
        records += zip(
            [column] * len(truths), range(len(truths)), covers, median - truths, draws.std(axis=1), strict=True
        )
    return pd.DataFrame(records, columns=["column", "quantity", "covers", "error", "sd"]).assign(entropy=fit.entropy())


def cell(results):
    """The coverage, and the mean SD over the root mean squared error."""
    by_quantity = results.assign(square=results["error"] ** 2).groupby("quantity")[["sd", "square"]].mean()
    return f"{results['covers'].mean():.3f} ({(by_quantity['sd'] / by_quantity['square'] ** 0.5).mean():.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--only", nargs="+", choices=list(DESIGNS), default=list(DESIGNS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    heading("Design", "Replications", "Entropy", *COLUMNS)
    for name in arguments.only:
        results = pd.concat([replication(seed, DESIGNS[name]) for seed in range(arguments.replications)])
        cells = [cell(results[results["column"] == column]) for column in COLUMNS]
        line(name, arguments.replications, f"{results['entropy'].mean():.2f}", *cells)


if __name__ == "__main__":
    main()
