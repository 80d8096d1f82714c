"""Coverage under informative weights and clustering. It prints the table on surveys in docs/calibration.md.

Usage: python benchmarks/survey_coverage.py [--replications N] [--only NAME ...]

Every variable's own part is shared within a cluster by 20%, so one level describes the population exactly. With
weights, a case whose outcomes are high is five times as likely to be sampled as one whose outcomes are low.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from markdown_rows import heading, line

import bayessem as bs

ITEMS = ["x1", "x2", "x3", "x4"]
TEXT = "f =~ x1 + x2 + x3 + x4\nf ~ z"
PER_CLUSTER, SHARED = 10, 0.2
DESIGNS = {
    "Weights": {"clusters": 50, "shared": 0, "options": {"sampling_weights": "w"}},
    "50 clusters": {"clusters": 50, "options": {"cluster": "c"}},
    "10 clusters": {"clusters": 10, "size": 50, "options": {"cluster": "c"}},
    "Weights, 50 clusters": {"clusters": 50},
    "The same, with missing values and two groups": {"clusters": 50, "size": 20, "incomplete": True},
    "The same, with ordinal items": {"clusters": 50, "ordinal": True},
    "The same, with a variance of 0.05": {"clusters": 50, "first_variance": 0.05},
}


def replication(seed, clusters, size=PER_CLUSTER, shared=SHARED, options=None, first_variance=1.0, **kinds):
    """Return the rows, the options of the design, the other options and the true values."""
    rng, options = np.random.default_rng(seed), options or {"sampling_weights": "w", "cluster": "c"}
    is_weighted = "sampling_weights" in options
    codes = np.repeat(np.arange(clusters), size * (1 + is_weighted))

    def noise():
        return shared**0.5 * rng.normal(size=clusters)[codes] + (1 - shared) ** 0.5 * rng.normal(size=len(codes))

    z, variances = noise(), dict.fromkeys(ITEMS, 1.0) | {"x1": first_variance}
    factor = 0.4 * z + noise()
    rows = pd.DataFrame({name: factor + variances[name] ** 0.5 * noise() for name in ITEMS})
    chance = np.where(rows.sum(axis=1) > 0, 5 / 6, 1 / 6) if is_weighted else 1.0
    truth, others = {"f~z": 0.4, "f~~f": 1.0} | {f"f=~{name}": 1.0 for name in ITEMS[1:]}, {}
    if kinds.get("ordinal"):
        rows, others = rows.apply(np.digitize, bins=[-0.7, 0.7]), {"ordered": True}
        truth |= {f"{name}|t{k}": cut for name in ITEMS for k, cut in ((1, -0.7), (2, 0.7))}
    else:
        truth |= {f"{name}~1": 0.0 for name in ITEMS} | {f"{name}~~{name}": own for name, own in variances.items()}
    rows = rows.assign(z=z, w=1 / chance, c=codes, g=rng.choice(["a", "b"], len(codes)))
    if kinds.get("incomplete"):
        rows["x2"] = rows["x2"].mask((rows["x1"] > 0) & (rng.random(len(rows)) < 0.4))
        truth, others = {f"{name}[{g}]": own for name, own in truth.items() for g in "ab"}, {"group": "g"}
    return rows[rng.random(len(rows)) < chance], options, others, pd.Series(truth)


def covered(fit, truth):
    summary = fit.summary().loc[truth.index]
    return truth.between(summary["lower"], summary["upper"])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--only", nargs="+", default=list(DESIGNS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    heading("Design", "Fits", "Coverage (error)", "Lowest", "Design ignored", "p under 0.05", "Not converged")
    for name in arguments.only:
        hits, naive, p_values, failed = [], [], [], 0
        for seed in range(arguments.replications // (2 if DESIGNS[name].get("ordinal") else 1)):
            rows, options, others, truth = replication(seed, **DESIGNS[name])
            fit = bs.fit(TEXT, rows, chains=2, seed=seed, cores=1, **options, **others)
            hits.append(covered(fit, truth))
            p_values.append(fit.measures().ppp)
            failed += not fit.converged
            if seed % 5 == 0:
                naive.append(covered(bs.fit(TEXT, rows, chains=2, seed=seed, cores=1, **others), truth))
        frame = pd.DataFrame(hits)
        line(
            name,
            len(frame),
            f"{frame.mean(axis=None):.3f} ({frame.mean(axis=1).sem():.3f})",
            f"{frame.mean().min():.2f}, `{frame.mean().idxmin()}`",
            f"{np.mean(naive):.2f}",
            "" if np.isnan(p_values).any() else f"{np.mean(np.array(p_values) < 0.05):.0%}",
            failed,
        )


if __name__ == "__main__":
    main()
