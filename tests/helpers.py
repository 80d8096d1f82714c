"""The reference cases, and what several test files share."""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import iqr

import bayessem as bs

REFERENCES = Path(__file__).parent / "references"
ABILITIES = "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9"
RIDGE = "eta =~ a*Y + b*E\nY ~~ vy*Y"
RIDGE_COV = [[2.0383573, 0.9642197], [0.9642197, 1.9535369]]


def read_json(name):
    return json.loads((REFERENCES / name).read_text(encoding="utf-8"))


CASES = {path.stem: read_json(path) for path in sorted(REFERENCES.glob("cases/*.json"))}


def data_file(name):
    stem = name.removesuffix(".csv")
    shipped = Path(bs.datasets.__file__).with_name("big_five.csv" if stem == "bfi" else f"{stem}.csv")
    return shipped if shipped.exists() else REFERENCES / "data" / f"{stem}.csv"


@cache
def _data(name):
    return pd.read_csv(data_file(name))


def data(name):
    return _data(name).copy()


def build(case, **extra):
    rows = data(case["data"]) if "data" in case else None
    return bs.Model(case["syntax"], rows, **(case.get("options") or {}), **extra)


def name_in(model, row):
    """Return our name for one of lavaan's rows."""
    where = [str(row[key]) for key in ("group", "level") if row.get(key) is not None]
    table = model.record.spec.table
    found = table.find(f"{row['lhs']}{row['op']}{row['rhs'] or ''}" + (f"[{','.join(where)}]" if where else ""))
    return None if found is None else table.parameters[found].name


def with_covariance(cov, columns, n):
    """Return n rows whose covariance matrix, with divisor n, is exactly `cov`."""
    noise = np.random.default_rng(0).normal(size=(n, len(cov)))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(n)
    return pd.DataFrame(white @ np.linalg.cholesky(cov).T, columns=columns.split())


def with_missing(frame, columns, share=0.12, seed=0):
    return frame.assign(**frame[columns].mask(np.random.default_rng(seed).random((len(frame), len(columns))) < share))


def fit_unidentified(text, rows, seed=1, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model is not identified", bs.BayesSEMWarning)
        return bs.fit(text, rows, seed=seed, **options)


def short_fit(model, draws=20):
    """Return a few draws, far too few to converge."""
    with warnings.catch_warnings(action="ignore", category=bs.BayesSEMWarning):
        return model.fit(draws=draws, chains=2, seed=1)


def assert_same_posterior(one, other, rename=str, scale=None):
    """Means agree within 4.5 Monte Carlo errors, and interquartile ranges within 15%. A ratio's SD is too noisy."""
    first, second = one.summary(), other.summary()
    assert len(first) == len(second)
    for name, row in first.iterrows():
        theirs = other.draws(rename(name)) / (scale or {}).get(name, 1)
        error = row["sd"] * np.hypot(row["ess_bulk"] ** -0.5, second["ess_bulk"].min() ** -0.5)
        centre = np.median(theirs) if row.get("centre") == "median" else theirs.mean()  # as the summary has it
        assert abs(centre - row["mean"]) < 4.5 * error, name
        assert 0.85 < iqr(theirs) / iqr(one.draws(name)) < 1.18, name


def assert_quantiles(draws, grid, log_density, tolerance=0.025):
    """Compare draws with a density that is known on an even grid."""
    mass = np.exp(log_density - log_density.max())
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    points = np.interp(shares, (np.cumsum(mass) - mass / 2) / mass.sum(), grid)
    np.testing.assert_allclose([(draws < point).mean() for point in points], shares, atol=tolerance)


def assert_lavaans_table(table, case):
    fixed = {table.rows_by_name[name]: value for name, value in (case["fixed"] or {}).items()}
    assert {table.rows_by_name[name] for name in case["free"]} == set(table.free), case
    assert fixed == {row: p.fixed for row, p in enumerate(table.parameters) if p.fixed}, case
    assert len(table.independent) == case["n_free"], case
