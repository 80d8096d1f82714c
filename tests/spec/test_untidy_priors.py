"""Default priors on untidy data: rare and skewed predictors, far and tight classes, composites and far origins."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_expit

import bayessem as bs
from bayessem.data.pilot_fits import separated_rows
from bayessem.studies.prior_draws import prior_draws

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")

LOGIT, COUNT = {"ordered": "y", "link": "logit"}, {"family": {"y": "poisson"}}
TWO_LEVELS = "level: 1\n y ~ x + d\nlevel: 2\n y ~~ y"


def normals(seed=1):
    rng = np.random.default_rng(seed)
    return rng, lambda *shape: rng.normal(size=shape)


def spread(draws):
    return np.subtract(*np.quantile(draws, [0.84, 0.16])) / 2


def assert_near(fit, name, right, error, reach=0.5):
    assert fit.converged
    assert np.median(fit.draws(name)) == pytest.approx(right, abs=reach * error)


def assert_alike(draws, others):
    assert np.median(draws) == pytest.approx(np.median(others), abs=0.2 * spread(others))
    assert spread(draws) == pytest.approx(spread(others), rel=0.15)


def slope_by_scipy(log_density, x, start):
    """Return the slope's maximum-likelihood estimate and error, given each row's log-density at a linear predictor."""

    def loss(coefficients):
        return -log_density(coefficients[0] + coefficients[1] * x, *coefficients[2:]).sum()

    best = optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-6}).x
    gradient = lambda at: optimize.approx_fprime(at, loss, 1e-5)  # noqa: E731
    return best[1], np.linalg.inv(optimize.approx_fprime(best, gradient, 1e-4))[1, 1] ** 0.5


def prior_sd(model, name):
    spec = model.record.spec
    return spec.priors[spec.table.find(name)].prior.arguments[-1]


# Rare dummies and separation


def rare_dummy(y, cases):
    d = np.arange(len(y)) < cases
    x = normals(9)[1](len(y))
    return pd.DataFrame({"y": np.where(d, 0, y), "d": 1 * d, "x": x, "c": np.arange(len(y)) // 20})


def rare_dummies():
    rng, noise = normals()
    binary, counts = rare_dummy(rng.integers(0, 2, 300), 1), rare_dummy(rng.poisson(0.2, 300), 3)
    others = binary.assign(a=(1 - binary.d) * (binary.x > 0), b=(1 - binary.d) * (binary.x <= 0))
    return {
        "logit": ("y ~ d", binary, "y~d", LOGIT),
        "probit": ("y ~ d", binary, "y~d", {"ordered": "y"}),
        "count": ("y ~ d", counts, "y~d", COUNT),
        "nominal": ("y ~ d", rare_dummy(rng.integers(0, 3, 300), 1), "y(0)~d", {"family": {"y": "nominal"}}),
        "zeros": ("y + zero(y) ~ d", counts, "zero(y)~d", {"family": {"y": "zero_inflated_poisson"}}),
        "censored": ("y ~ d", rare_dummy(noise(300).clip(0), 1), "y~d", {"censored": {"y": (0, None)}}),
        "two levels": (TWO_LEVELS, binary, "y~d[1]", LOGIT | {"cluster": "c"}),
        "rare reference": ("y ~ a + b", others, "y~a", LOGIT),
    }


@pytest.mark.parametrize("design", rare_dummies())
def test_a_rare_dummy_claims_no_effect(design):
    text, rows, name, options = rare_dummies()[design]
    fit = bs.fit(text, rows, seed=1, **options)
    low, high = np.quantile(fit.draws(name), [0.025, 0.975])
    assert -10 < low < 0 < high < 10
    assert not re.search("widen|wider prior", str(fit))


@pytest.mark.parametrize("cases", [3, 150])
def test_separation_is_weak_and_no_conflict(cases):
    fit = bs.fit(TWO_LEVELS, rare_dummy(normals()[0].integers(0, 2, 300), cases), cluster="c", seed=1, **LOGIT)
    assert fit.summary().loc[["y~d[1]", "y~x[1]"], "status"].tolist() == ["weak", "identified"]
    assert not re.search("widen|wider prior", str(fit))


def test_only_slopes_without_a_maximum_count_as_separated():
    rng, noise = normals()
    x = np.exp(3 * noise(500))
    for y, separated in ((x > 1, ["y~x"]), (rng.random(500) < expit(x - 2), [])):
        record = bs.Model("y ~ x", pd.DataFrame({"x": x, "y": 1 * y}), **LOGIT).record
        assert [record.table.parameters[row].name for row in separated_rows(record.sample, record.table)] == separated


def test_a_large_effect_of_a_dummy_is_not_pulled():
    rng, _ = normals()
    d = 1 * (np.arange(2000) < 200)
    y = rng.poisson(np.exp(-4 + 10 * d))
    right = np.log(y[:200].mean() / y[200:].mean()), (1 / y[:200].sum() + 1 / y[200:].sum()) ** 0.5
    assert_near(bs.fit("y ~ d", pd.DataFrame({"d": d, "y": y}), seed=1, **COUNT), "y~d", *right, reach=0.25)


# Skewed predictors


@pytest.mark.parametrize("family", ["logit", "probit", "nominal", "count", "censored", "membership"])
def test_the_slope_of_a_skewed_predictor(family):
    rng, noise = normals()
    x = np.exp(2 * noise(2000))
    y, text, name, options = 1 * (rng.random(2000) < expit(x - 2)), "y ~ x", "y~x", LOGIT
    right = slope_by_scipy(lambda eta: log_expit((2 * y - 1) * eta), x, [-2, 1])
    if family == "probit":
        y, options = 1 * (x - 2 + noise(2000) > 0), {"ordered": "y"}
        right = slope_by_scipy(lambda eta: stats.norm.logcdf((2 * y - 1) * eta), x, [-2, 1])
    elif family == "nominal":
        y, name, options = np.where(y, "a", "b"), "y(a)~x", {"family": {"y": "nominal"}}
    elif family == "count":
        y, options = rng.poisson(np.exp(2 - 0.8 * x)), COUNT
        right = slope_by_scipy(lambda eta: y * eta - np.exp(eta), x, [2, -0.8])
    elif family == "censored":
        y, options = np.minimum(x + noise(2000), 3), {"censored": {"y": (None, 3)}}
        right = slope_by_scipy(
            lambda eta, sd: np.where(y == 3, stats.norm.logsf(3, eta, sd), stats.norm.logpdf(y, eta, sd)), x, [0, 1, 1]
        )
    elif family == "membership":  # the classes are so far apart that they are as good as known
        y, text, name, options = 20 * y + noise(2000), "y ~ 1\nclass ~ x", "class~x[1]", {"classes": 2}
        right = -right[0], right[1]
    assert_near(bs.fit(text, pd.DataFrame({"x": x, "y": y}), seed=1, **options), name, *right)


@pytest.mark.slow
def test_a_skewed_predictor_of_a_factor_with_binary_items():
    _, noise = normals(2)
    x = np.exp(2 * noise(1000))
    factor = x + noise(1000) - 2
    rows = pd.DataFrame({name: 1 * (factor + noise(1000) > 0) for name in "abc"}).assign(x=x)
    fit = bs.fit("f =~ a + b + c\nf ~ x", rows, ordered=list("abc"), seed=1)
    for name in ("f~x", "f~~f"):
        assert_near(fit, name, 1.0, spread(fit.draws(name)), reach=2)
    assert "widen" not in str(fit)


def test_the_priors_on_a_link_follow_a_predictors_unit_and_not_its_origin():
    rng, noise = normals()
    rows = pd.DataFrame({"x": np.exp(noise(300)), "y": rng.integers(0, 2, 300)})
    first, second = (bs.Model("y ~ x", data, **LOGIT) for data in (rows, rows.assign(x=2000 + 1e3 * rows.x)))
    assert prior_sd(first, "y~x") == pytest.approx(1e3 * prior_sd(second, "y~x"))
    assert prior_sd(first, "y|t1") == pytest.approx(prior_sd(second, "y|t1"))


def test_a_surveys_priors_are_sized_for_its_population():
    _, noise = normals()
    minority = np.arange(1000) < 500
    x = np.where(minority, 100, 1) * noise(1000)
    rows = pd.DataFrame({"x": x, "y": np.where(minority, 0, x) + noise(1000), "w": np.where(minority, 1e-6, 1.0)})
    weighted, majority = bs.Model("y ~ x", rows, sampling_weights="w"), bs.Model("y ~ x", rows[~minority])
    assert prior_sd(weighted, "y~x") == pytest.approx(prior_sd(majority, "y~x"), rel=0.02)


# Classes


@pytest.mark.parametrize(
    ("means", "sds"),
    [((0, 100), (1, 0.02)), ((10, 2000), (3, 300)), ((0, 0), (1, 1e-4)), ((0, 12, 1e4), (1, 1, 0.01))],
)
def test_each_class_has_its_own_variance(means, sds):
    member = np.repeat(range(len(means)), [190, 110, 70][: len(means)])
    rows = pd.DataFrame(np.take(means, member)[:, None] + np.take(sds, member)[:, None] * normals()[1](len(member), 2))
    rows.columns = ["a", "b"]
    fit = bs.fit("a + b ~ 1", rows, classes=len(means), group_partial=["a ~~ a", "b ~~ b"], seed=1)
    for number, members in rows.groupby(member + 1):
        right = members.a.var()
        assert_near(fit, f"a~~a[{number}]", right, right * (2 / len(members)) ** 0.5)
        assert_near(fit, f"a~1[{number}]", members.a.mean(), members.a.sem())


def test_a_class_in_which_the_predictor_varies_little():
    rng, noise = normals()
    infant = np.arange(400) < 150
    age = np.where(infant, rng.uniform(0, 1, 400), rng.uniform(20, 80, 400))
    sleep = np.where(infant, 16 - 3 * age, 8 - 0.01 * age) + noise(400)
    rows = pd.DataFrame({"age": age, "sleep": sleep})
    fit = bs.fit("sleep ~ age\nclass ~ age", rows, classes=2, group_partial=["sleep ~ age"], seed=1)
    right = stats.linregress(age[infant], sleep[infant])
    assert_near(fit, "sleep~age[2]", right.slope, right.stderr)


def test_a_small_class_that_stands_apart_keeps_its_share():
    rows = pd.DataFrame(10 * (np.arange(1000) < 8)[:, None] + normals()[1](1000, 2), columns=["a", "b"])
    exact = stats.beta(8, 992)
    assert_near(bs.fit("a + b ~ 1", rows, classes=2, seed=1), "share[2]", exact.median(), exact.std())


def test_tied_values_do_not_lower_the_floor_of_a_variance():
    rng, noise = normals()
    rows = pd.DataFrame({"k": rng.poisson(0.4, 600), "cost": np.exp(noise(600)) * (rng.random(600) < 0.7)})
    model = bs.Model("k + cost ~ 1", rows, classes=2, group_partial=["k ~~ k", "cost ~~ cost"])
    for name in rows:
        assert prior_sd(model, f"{name}~~{name}[1]") > rows[name].var() / 1000


# Composites


def composite_rows(n=300):
    _, noise = normals()
    x = noise(n, 3) + 0.7 * noise(n, 1)
    return pd.DataFrame(x * [1, 100, 0.01], columns=["x1", "x2", "x3"]).assign(y=x @ [0, 0.5, -0.5] + noise(n))


def composites(rows):
    return [bs.Model(f"c <~ {' + '.join(order)}\ny ~ c", rows) for order in [*permutations(["x1", "x2", "x3"])][::2]]


def test_a_composites_standardized_solution_does_not_depend_on_its_first_indicator():
    rows = composite_rows()
    x = rows.drop(columns="y")
    multiple_correlation = rows.y.corr(x @ np.linalg.lstsq(x - x.mean(), rows.y)[0])
    found = []
    for model in composites(rows):
        fit = model.fit(seed=1)
        path = fit.draws("y~c", standardized=True)
        assert fit.converged
        assert np.all(path > 0) or np.all(path < 0)
        assert abs(path.mean()) == pytest.approx(multiple_correlation, abs=0.02)
        found.append([np.sign(path) * fit.draws(f"c<~{name}", standardized=True) for name in x])
    for weights in found[1:]:
        for draws, others in zip(weights, found[0], strict=True):
            assert_alike(draws, others)


def test_a_composites_prior_does_not_depend_on_its_first_indicator():
    effects = []
    for model in composites(composite_rows()):
        spec = model.record.spec
        draws = prior_draws(spec, 8000, np.random.default_rng(1))
        effects.append([draws[spec.table.find("y~c")] * draws[spec.table.find(f"c<~x{k}")] for k in (1, 2, 3)])
    for others in effects[1:]:
        assert min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in zip(effects[0], others, strict=True)) > 1e-4


@pytest.mark.parametrize("rest", ["c ~ z\ny ~ b*c", "d <~ u + z\ny ~ c + d"])
def test_a_composite_with_a_cause_or_a_covariance_does_not_rest_on_a_useless_indicator(rest):
    _, noise = normals()
    rows = pd.DataFrame(noise(1000, 5), columns=["x1", "x2", "x3", "u", "z"])
    rows = rows.assign(x2=rows.x2 + 0.4 * rows.z, x3=rows.x3 + 0.2 * rows.z)
    rows = rows.assign(y=0.6 * rows.x2 + 0.3 * rows.x3 + 0.5 * rows.u * ("d" in rest) + noise(1000))
    weak, strong = (bs.fit(f"c <~ {order}\n{rest}", rows, seed=1) for order in ("x1 + x3 + x2", "x2 + x1 + x3"))
    for name in ("c<~x1", "c<~x2", "c<~x3", "y~c"):
        assert_alike(weak.draws(name, standardized=True), strong.draws(name, standardized=True))
    assert "so 'x2' does" in " ".join(weak.model.notes)
    assert strong.model.syntax.startswith("c <~ x2 + x1 + x3")
    stated = bs.Model(f"c <~ 1*x1 + x3 + x2\n{rest}", rows)
    assert stated.syntax.startswith("c <~ 1*x1 + x3")
    assert "Put 'x2' first" in " ".join(stated.notes)


# Origins


@pytest.mark.parametrize("origin", [2000, 700, -1e6])
def test_a_residual_sd_by_calendar_year(origin, tmp_path):
    rng, noise = normals()
    year = rng.integers(0, 21, 200)
    rows = pd.DataFrame({"year": year, "y": 0.1 * year + np.exp(0.2 * (year - 10)) * noise(200)})
    near, far = (bs.fit("y ~ year\nsd(y) ~ year", rows.assign(year=year + own), seed=1) for own in (-10, origin))
    assert far.converged
    for name in ("y~year", "sd(y)~year", "y~~y"):
        assert_alike(far.draws(name), near.draws(name))
    assert f"counts from {origin + 10:.0f}" in " ".join(far.model.notes)
    far.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").model.record.table.spread_origins == {"year": origin + 10}


def growth_rows():
    _, noise = normals()
    person, time = np.repeat(np.arange(60), 5), np.tile(np.arange(5.0) - 2, 60)
    level, slope, z = noise(3, 60)[:, person]
    y = level + (0.5 + 0.3 * slope + 0.2 * z) * time + noise(300)
    return pd.DataFrame({"c": person, "t": time, "z": z, "y": y})


def growth_model(form, origin):
    rows = growth_rows()
    if form in ("normal", "logit"):
        rows, options = (rows, {}) if form == "normal" else (rows.assign(y=1 * (rows.y > 0)), LOGIT)
        text = 'level: 1\ny ~ rv("s")*t\nlevel: 2\ny + s ~ z\ny ~~ s'
        return bs.Model(text, rows.assign(t=rows.t + origin), cluster="c", **options)
    wide = pd.DataFrame(rows.y.to_numpy().reshape(60, 5)).add_prefix("y")
    times = pd.DataFrame(rows.t.to_numpy().reshape(60, 5) + 0.3 * normals(2)[1](60, 5) + origin).add_prefix("t")
    loadings = [f'column("t{k}")*y{k}' if form == "columns" else f"{origin + k - 2}*y{k}" for k in range(5)]
    text = f"i =~ {' + '.join(f'1*{y}' for y in wide)}\ns =~ {' + '.join(loadings)}"
    return bs.Model(text, wide.join(times), growth=True)


@pytest.mark.parametrize(
    "form", ["normal", "loadings", *(pytest.param(f, marks=pytest.mark.slow) for f in ("logit", "columns"))]
)
def test_a_random_slope_is_free_of_its_predictors_origin(form):
    centred, *moved = (growth_model(form, origin).fit(seed=1) for origin in (0, 14, 2012))
    for fit in moved:
        assert fit.converged
        assert "widen" not in str(fit)
        for name in (name for name in centred.summary().index if name.startswith("s~") and name != "s~~y[2]"):
            assert_alike(fit.draws(name), centred.draws(name))


@pytest.mark.slow
def test_pymc_and_exact_draws_have_the_centred_prior():
    import pymc as pm

    centred, moved = growth_model("normal", 0), growth_model("normal", 14)
    table = moved.record.table
    right = prior_draws(centred.record.spec, 3000, np.random.default_rng(1))
    model = moved.to_pymc()
    kinds = ["variances", "covariances", "intercepts", "means", "regressions"]
    by_pymc = {
        name: draws
        for kind, vectors in zip(kinds, pm.draw([model[kind] for kind in kinds], 3000, random_seed=1), strict=True)
        for name, draws in zip(model.coords[kind.removesuffix("s")], vectors.T, strict=True)
    }
    exact = prior_draws(moved.record.spec, 3000, np.random.default_rng(2))
    for at in (by_pymc.__getitem__, lambda name: exact[table.find(name)]):
        at_the_mean = {
            "y~~y[2]": at("y~~y[2]") + 28 * at("y~~s[2]") + 196 * at("s~~s[2]"),
            "y~~s[2]": at("y~~s[2]") + 14 * at("s~~s[2]"),
            "y~z[2]": at("y~z[2]") + 14 * at("s~z[2]"),
            "y~1[2]": at("y~1[2]") + 14 * at("s~1[2]"),
        }
        for name, draws in at_the_mean.items():
            assert stats.ks_2samp(draws, right[table.find(name)]).pvalue > 1e-4, name


def test_a_saved_fit_keeps_its_centring(tmp_path):
    fit = growth_model("normal", 14).fit(draws=20, seed=1)
    fit.save(tmp_path / "fit.nc")
    assert bs.load(tmp_path / "fit.nc").model.record.spec.centring == fit.model.record.spec.centring
    assert fit.model.record.spec.centring.stated


@pytest.mark.slow
@pytest.mark.parametrize("form", ["long", "wide"])
def test_a_growth_mixtures_slopes_are_free_of_the_times_origin(form):
    rows = growth_rows()
    rows = rows.assign(y=rows.y + (rows.c < 20) * (5 + rows.t))

    def fit_from(origin):
        if form == "long":
            text = 'level: 1\ny ~ rv("s")*t\nlevel: 2\nk =~ y + s'
            return bs.fit(text, rows.assign(t=rows.t + origin), cluster="c", classes={"k": 2}, seed=1)
        wide = pd.DataFrame(rows.y.to_numpy().reshape(60, 5)).add_prefix("y")
        slope = " + ".join(f"{origin + k - 2}*y{k}" for k in range(5))
        return bs.fit(f"i =~ {' + '.join(f'1*{y}' for y in wide)}\ns =~ {slope}", wide, growth=True, classes=2, seed=1)

    centred, *moved = map(fit_from, (0, 14, 2012))
    for fit in moved:
        assert fit.converged
        for name in (name for name in centred.summary().index if name.startswith(("s~~s", "s~1", "share"))):
            assert_alike(fit.draws(name), centred.draws(name))


@pytest.mark.slow
def test_pymc_has_the_centred_prior_in_every_class():
    import pymc as pm

    rows = growth_rows()
    text = 'level: 1\ny ~ rv("s")*t\nlevel: 2\nk =~ y + s'
    model = bs.Model(text, rows.assign(t=rows.t + 14), cluster="c", classes={"k": 2})
    graph, exact = model.to_pymc(), prior_draws(model.record.spec, 3000, np.random.default_rng(1))
    by_pymc = dict(zip(graph.coords["variance"], pm.draw(graph["variances"], 3000, random_seed=1).T, strict=True))
    for name in ("y~~y[1,2]", "y~~y[2,2]"):
        assert stats.ks_2samp(by_pymc[name], exact[model.record.table.find(name)]).pvalue > 1e-4
