"""Factor scores, against lavaan, closed forms and numerical integration."""

import numpy as np
import pandas as pd
import pytest
from helpers import CASES, build, data, name_in, read_json, short_fit, with_missing
from scipy import stats

import bayessem as bs
from bayessem.likelihoods import layout
from bayessem.posterior.draws import Posterior
from bayessem.posterior.scores.frame import scores_of
from bayessem.posterior.scores.summary import mixture_summary
from bayessem.spec.description.values import values_by_row

LAVAAN = read_json("scores.json")
LEVELS = "level: 1\nw =~ y1 + y2 + y3\nw ~ x1\nlevel: 2\nb =~ y1 + y2 + w2\nb ~ w1"


def scores_at(model, draws, rows=None):
    """Score under a posterior that consists of these dicts of values."""
    values = np.array([values_by_row(model.record.spec.table, draw) for draw in draws]).T[:, None]
    return scores_of(
        Posterior(model.record.spec, values, {}),
        model.record.likelihood,
        model.record.sample if rows is None else model.record.rows_to_score(rows),
        0.95,
        0,
    )


def estimates(name):
    model = build(CASES[name])
    return model, {name_in(model, row): row["est"] for row in CASES[name]["parameters"] if row["free"]}


@pytest.mark.parametrize("name", LAVAAN["scores"])
def test_at_lavaans_estimates_the_means_are_lavpredicts(name):
    model, values = estimates(name)
    expected = pd.DataFrame(LAVAAN["scores"][name])
    np.testing.assert_allclose(scores_at(model, [values]).loc[LAVAAN["rows"], list(expected)], expected, atol=2e-4)


def test_the_parameters_uncertainty_is_included(holzinger):
    """With twelve rows, a score's posterior is far from normal."""
    rows = holzinger.head(12)
    fit = bs.fit("f =~ 1*x4 + 1*x5; x4 ~~ e*x4; x5 ~~ e*x5; f ~~ v*f; x4 ~ a*1; x5 ~ b*1", rows, seed=1)
    e, v, a, b = (fit.draws(name).reshape(-1, 1) for name in "evab")
    variance = 1 / (1 / v + 2 / e)
    means = variance / e * ((rows["x4"] + rows["x5"]).to_numpy() - a - b)
    scores = scores_of(fit.analysis.posterior, fit.analysis.likelihood, fit.model.record.sample, 0.9, 1)
    np.testing.assert_allclose(scores["f"], means.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(scores["f_sd"], np.sqrt(variance.mean() + means.var(axis=0)), rtol=0.05)
    assert scores["f_sd"].mean() > 1.15 * np.sqrt(variance.mean())  # so the line above tells the two apart
    for end, share in (("f_lower", 0.05), ("f_upper", 0.95)):
        np.testing.assert_allclose(stats.norm.cdf(scores[end], means, variance**0.5).mean(axis=0), share, atol=0.012)


@pytest.mark.parametrize("ci_prob", [0.5, 0.95, 0.999])
def test_an_interval_is_the_mixtures_own(ci_prob):
    rng, unevenness = np.random.default_rng(1), np.geomspace(0.01, 2, 60)
    means, sds = rng.exponential(size=(300, 60)) * unevenness, np.exp(rng.normal(size=(300, 60)) * unevenness / 3)
    _, sd, *ends = mixture_summary(means, sds**2, ci_prob).T
    for end, share in zip(ends, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], strict=True):
        below, above = (stats.norm.cdf(end + step * sd, means, sds).mean(axis=0) for step in (-0.01, 0.01))
        assert ((below < share) & (share < above)).all()


def test_two_levels_with_gaps_are_conditioned_as_one_normal_vector(monkeypatch):
    monkeypatch.setattr(layout, "_NUMBERS_AT_ONCE", 50)
    rows = with_missing(data("twolevel").head(100), ["y1", "y2", "y3"], 0.3).dropna(
        subset=["y1", "y2", "y3"], how="all"
    )
    rows = rows.assign(w2=rows["w2"].mask(rows["cluster"] == 2)).sample(frac=1, random_state=1)
    model = bs.Model(LEVELS, rows, cluster="cluster")
    v = {p: 0.4 + k / 20 for k, p in enumerate(model.parameters.query("free")["name"])}
    scores = scores_at(model, [v, v])
    within, between = np.array([1, v["w=~y2[1]"], v["w=~y3[1]"]]), np.array([1, v["b=~y2[2]"], 0])
    for _, own in rows.groupby("cluster"):
        # The independent sources are each row's w, b, the cluster's parts of y1 and y2, and the residuals.
        n = len(own)
        paths = np.hstack([np.kron(np.eye(n), within[:, None]), np.tile(np.c_[between, np.eye(3, 2)], (n, 1))])
        paths = np.vstack([paths, np.r_[np.zeros(n), v["b=~w2[2]"], 0, 0]])
        prior = np.diag([v["w~~w[1]"]] * n + [v["b~~b[2]"], v["y1~~y1[2]"], v["y2~~y2[2]"]])
        mean = np.r_[v["w~x1[1]"] * own["x1"], v["b~w1[2]"] * own["w1"].iloc[0], 0, 0]
        noise = np.diag([v[f"y{k}~~y{k}[1]"] for k in (1, 2, 3)] * n + [v["w2~~w2[2]"]])
        values = own[["y1", "y2", "y3"]] - [v["y1~1[2]"], v["y2~1[2]"], v["y3~1[1]"]]
        values = np.r_[values.to_numpy().ravel(), own["w2"].iloc[0] - v["w2~1[2]"]]
        seen = ~np.isnan(values)
        gain = prior @ paths[seen].T @ np.linalg.inv((paths @ prior @ paths.T + noise)[np.ix_(seen, seen)])
        means, sds = mean + gain @ (values - paths @ mean)[seen], np.sqrt(np.diag(prior - gain @ paths[seen] @ prior))
        expected = np.c_[means[:n], sds[:n], np.tile([means[n], sds[n]], (n, 1))]
        np.testing.assert_allclose(scores.loc[own.index, ["w", "w_sd", "b", "b_sd"]], expected, atol=1e-9)


def test_ordinal_scores_with_gaps_a_covariate_and_a_number_are_the_integrals():
    """Two distant draws alternate, which is the hardest case for a sampler that carries its state along."""
    rows = with_missing(data("items").head(60), ["o1", "o2", "b1", "c1"], 0.2)
    model = bs.Model("f =~ c1 + o1 + o2 + b1; f ~ x1", rows, ordered=["o1", "o2", "b1"])
    free = model.parameters.query("free").set_index("name")
    base = {name: float(row.rhs[1]) - 2 if row.op == "|" else 0.9 for name, row in free.iterrows()}
    draws = [base, base | {"f=~o1": 1.6, "f~~f": 1.3, "o2|t1": -1.4}]
    grid, density = np.linspace(-9, 9, 1801)[:, None], 0
    for v in draws:
        own = stats.norm.pdf(grid, v["f~x1"] * rows["x1"], v["f~~f"] ** 0.5)
        own *= np.nan_to_num(stats.norm.pdf(rows["c1"], v["c1~1"] + grid, v["c1~~c1"] ** 0.5), nan=1)
        for item, categories in model.record.design.categories.items():
            cuts = [-np.inf, *(v[f"{item}|t{k}"] for k in range(1, len(categories))), np.inf]
            shares = np.diff(stats.norm.cdf(cuts - v[f"f=~{item}"] * grid))
            own *= np.c_[shares, np.ones(len(grid))][:, pd.Index(categories).get_indexer(rows[item])]
        density += own / own.sum(axis=0) / len(draws)
    mean = (grid * density).sum(axis=0)
    ends = [grid[(density.cumsum(axis=0) < share).sum(axis=0), 0] for share in (0.025, 0.975)]
    scores = scores_at(model, draws * 250)
    np.testing.assert_allclose(scores[["f", "f_sd"]].T, [mean, ((grid - mean) ** 2 * density).sum(0) ** 0.5], atol=0.03)
    np.testing.assert_allclose(scores[["f_lower", "f_upper"]].T, ends, atol=0.07)


@pytest.mark.parametrize("name", ["groups_scalar", "sem_mimic", "missing_cfa", "ordinal_groups_invariant"])
def test_a_new_row_scores_as_it_did_among_the_fitted(name, tmp_path):
    (model, values), rows = estimates(name), data(CASES[name]["data"])
    fitted = scores_at(model, [values] * 20)
    pd.testing.assert_frame_equal(scores_at(model, [values] * 20, rows.tail(1)), fitted.tail(1))
    rows.head(3).to_csv(tmp_path / "new.csv", index=False)
    pd.testing.assert_frame_equal(scores_at(model, [values] * 20, tmp_path / "new.csv"), fitted.head(3))


def test_every_row_keeps_its_place_and_label(holzinger):
    model, values = estimates("groups_scalar")
    expected = scores_at(model, [values])
    holzinger.loc[5, "school"] = holzinger.loc[9, "x1":"x9"] = expected.loc[[5, 9]] = np.nan
    order, labels = np.random.default_rng(0).permutation(301), pd.Index(["a", "b"] * 150 + ["a"], name="pupil")
    rows = holzinger.iloc[order].set_axis(labels)
    refitted = bs.Model(
        model.syntax, rows, **CASES["groups_scalar"]["options"] | {"group": {"school": model.record.design.groups}}
    )
    for scores in (scores_at(model, [values], rows), scores_at(refitted, [values])):
        pd.testing.assert_frame_equal(scores, expected.iloc[order].set_axis(labels))
    assert scores_at(model, [values], rows.head(0)).shape == (0, 12)


def test_an_absent_column_is_a_missing_one_and_a_numbers_type_does_not_matter(holzinger):
    model, values = estimates("cfa_three_factors")
    rows = holzinger.head(4)
    typed = rows.drop(columns=["x1", "x9"]).astype({"x2": pd.CategoricalDtype(ordered=True)})
    assert scores_at(model, [values], typed).equals(scores_at(model, [values], rows.assign(x1=np.nan, x9=np.nan)))


def test_an_exactly_measured_factor_has_no_spread(holzinger):
    model = bs.Model("f =~ x1; x1 ~ 0; f ~ m*1; f ~~ v*f", holzinger)
    scores = scores_at(model, [{"m": 5, "v": 1.3}, {"m": 4.1, "v": 0.7}])
    np.testing.assert_allclose(scores.drop(columns="f_sd").T, [holzinger["x1"]] * 3, atol=1e-6)


def test_a_factor_at_both_levels_is_named_by_level():
    model = bs.Model("level: 1\nf =~ y1 + y2\nlevel: 2\nf =~ y1 + y2", data("twolevel").head(50), cluster="cluster")
    values = dict.fromkeys(model.parameters.query("free")["name"], 1.0)
    one = scores_at(model, [values], pd.DataFrame({"y1": [6.0], "cluster": ["new"]}))
    assert one.iloc[0, ::4].to_dict() == pytest.approx({"f[1]": 1.25, "f[2]": 1.25})


def test_published_moments_score_new_rows_only(holzinger):
    raw, values = estimates("cfa_three_factors")
    tests = holzinger.loc[:, "x1":]
    model = bs.Model(raw.syntax, sample_cov=tests.cov(), sample_mean=tests.mean(), n=301)
    assert scores_at(model, [values], holzinger).equals(scores_at(raw, [values]))
    with pytest.raises(bs.BayesSEMError, match="Give some rows"):
        short_fit(model).scores()
    with pytest.raises(bs.BayesSEMError, match="sample_mean"):
        bs.Model(raw.syntax, sample_cov=tests.cov(), n=301).record.rows_to_score(holzinger)


@pytest.mark.parametrize(
    ("name", "change", "mention"),
    [
        ("groups_scalar", lambda d: d.assign(school="Eton"), "'Eton', but the fitted groups"),
        ("groups_scalar", lambda d: d.drop(columns="school"), "group='school' is not a column"),
        ("groups_scalar", lambda d: d.rename(columns={"x1": "X1"}), "'X1', and the model 'x1'"),
        ("groups_scalar", lambda d: d[["school"]], "none of the model's columns"),
        ("sem_mimic", lambda d: d.assign(ageyr=d["ageyr"].mask(d.index == 4)), "'ageyr' is missing in row 4"),
        ("ordinal_mixed", lambda d: d.assign(o1=9), "'9' in row 0, which is not among"),
        ("twolevel_covariates", lambda d: d.assign(w1=d["y1"]), "varies within cluster"),
    ],
)
def test_rows_that_cannot_be_scored_are_named(name, change, mention):
    model, values = estimates(name)
    with pytest.raises(bs.BayesSEMError, match=mention):
        scores_at(model, [values], change(data(CASES[name]["data"])))
