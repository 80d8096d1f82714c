"""One small fit for each design and awkward pair of designs, which the tests of results share."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from helpers import ABILITIES, CASES, RIDGE, build, data, name_in, with_missing

import bayessem as bs
from bayessem.api.model import fit_from
from bayessem.posterior.draws import Posterior
from bayessem.spec.description.values import values_by_row
from bayessem.state.analysis import Analysis

MEDIATION = "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nvisual ~ a*ageyr\ntextual ~ b*visual + c*ageyr\nab := a*b"
LEVELS = "level: 1\nfw =~ y1 + y2 + y3\ny4 ~ fw + x1\nlevel: 2\nfb =~ y1 + y2 + y3\nw2 ~ fb + w1"
ODD_NAMES = {"x1": "<b>", "x2": "a_b & c", "x3": "=1+1", "x4": "$词$ </svg>", "ageyr": "âge"}


def _moments(with_means):
    columns = data("holzinger")[["ageyr", "x1", "x2", "x3", "x4", "x5", "x6"]]
    return bs.Model(MEDIATION, sample_cov=columns.cov(), sample_mean=columns.mean() if with_means else None, n=301)


def _gapped_levels():
    rows = data("twolevel").query("cluster <= 40")
    rows = with_missing(rows, ["y1", "y4"], share=0.05).assign(w2=rows["w2"].mask(rows["cluster"] % 9 == 0))
    return bs.Model(LEVELS, rows.sample(frac=1, random_state=0), cluster="cluster")


def _grouped_levels():
    rows = data("twolevel").query("cluster <= 80").assign(arm=lambda rows: rows["cluster"] % 2)
    return bs.Model("level: 1\ny1 ~ x1\ny2 ~ y1\nlevel: 2\ny1 ~ w1\ny2 ~ y1", rows, cluster="cluster", group="arm")


def _grouped_items():
    rows = with_missing(data("holzinger"), ["x4", "x5"])
    rows[["x4", "x5", "x6"]] = (rows[["x4", "x5", "x6"]] // 2).clip(upper=2)
    return bs.Model("f =~ x4 + x5 + x6", rows, ordered=True, group="school", group_equal=["loadings", "thresholds"])


def _never_together():
    rows = data("holzinger")
    rows = rows.assign(x4=rows["x4"].mask(rows.index % 2 == 0), x5=rows["x5"].mask(rows.index % 2 == 1))
    return bs.Model("f =~ x6 + x4 + x5 + x1", rows)


MODELS = {
    "factors": lambda: bs.Model(ABILITIES, data("holzinger")),
    "mediation": lambda: bs.Model(MEDIATION, data("holzinger")),
    "groups_missing": lambda: bs.Model(
        MEDIATION, with_missing(data("holzinger"), ["x2", "x5", "ageyr"]), group="school", group_equal="loadings"
    ),
    "never_together": _never_together,
    "moments": lambda: _moments(True),
    "covariances": lambda: _moments(False),
    "feedback": lambda: build(CASES["path_feedback_loop"]),
    "growth": lambda: build(CASES["growth_fixed_curvature"]),
    "saturated": lambda: bs.Model("x4 ~ x1", data("holzinger")),
    "negative_df": lambda: bs.Model(RIDGE, data("ozenne_2y_matched").head(300), std_lv=True),
    "no_scale": lambda: bs.Model("f =~ NA*x4 + x5 + x6 + x1", data("holzinger")),
    "small_variance": lambda: bs.Model("f =~ x1 + x2 + x3\ng =~ x4 + x5 + x6", data("holzinger"), small_variance=True),
    "few_rows": lambda: bs.Model("f =~ x1 + x2 + x3 + x4 + x5 + x6", data("holzinger").head(6), std_lv=True),
    "levels": lambda: build(CASES["twolevel_covariates"]),
    "levels_missing": _gapped_levels,
    "levels_groups": _grouped_levels,
    "binary": lambda: build(CASES["ordinal_binary"]),
    "ordinal_groups_missing": _grouped_items,
    "ordinal_mixed": lambda: bs.Model(
        "f =~ c1 + b1 + o1 + o2\nf ~ x1",
        with_missing(data("items").head(120), ["c1", "o1"]),
        ordered=["b1", "o1", "o2"],
    ),
    "odd_names": lambda: bs.Model(
        "`<i>` =~ `<b>` + `a_b & c` + `=1+1` + `$词$ </svg>`\n`<i>` ~ âge",
        pd.DataFrame(data("holzinger")).rename(columns=ODD_NAMES),
    ),
}
_UNTIL_CONVERGED = ("factors", "mediation", "moments", "feedback", "saturated", "negative_df", "no_scale", "binary")


@cache
def fitted(name):
    """Most of these get too few draws to converge, which results must bear too."""
    with warnings.catch_warnings(action="ignore", category=bs.BayesSEMWarning):
        return MODELS[name]().fit(**({} if name in _UNTIL_CONVERGED else {"draws": 60, "chains": 2}), seed=1)


def at_lavaans_estimates(name):
    """Return a fit whose draws all lie within a hair of lavaan's estimates."""
    case, model = CASES[name], build(CASES[name])
    table = model.record.spec.table
    values = values_by_row(table, {name_in(model, row): row["est"] for row in case["parameters"] if row["free"]})
    jitter = 1e-9 * np.random.default_rng(0).normal(size=(len(values), 2, 10))
    draws = table.complete({row: values[row] + jitter[row] for row in table.independent})
    posterior = Posterior(
        model.record.spec, np.array(np.broadcast_arrays(*draws)), {"diverging": np.zeros((2, 10), bool)}
    )
    with warnings.catch_warnings(action="ignore", category=bs.BayesSEMWarning):
        return fit_from(model, Analysis(model.record, posterior, 1))
