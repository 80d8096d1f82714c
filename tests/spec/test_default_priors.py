"""Default priors do not move what the data determine, and do not depend on how a factor's scale is set."""

import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from random_models import random_options, random_text
from scipy import stats

import bayessem as bs
from bayessem.sampling import evaluation
from bayessem.sampling.parameterization import Parameterization, Transform
from bayessem.spec.traversal.moments import implied_moments
from bayessem.studies.prior_draws import prior_draws

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")


def normals(seed=1):
    rng = np.random.default_rng(seed)
    return rng, lambda *shape: rng.normal(size=shape)


def least_squares(columns, y):
    x = np.column_stack(columns).astype(float)
    scale = x.std(axis=0)
    x, y = (x - x.mean(axis=0)) / scale, np.asarray(y) - np.mean(y)
    inverse = np.linalg.pinv(x, rcond=1e-15)
    errors = np.sqrt((y - x @ inverse @ y).var() * (inverse**2).sum(axis=1))
    return list(zip(inverse @ y / scale, errors / scale, strict=True))


def assert_near(fit, name, right, error, reach=0.5):
    assert fit.converged
    assert np.median(fit.draws(name)) == pytest.approx(right, abs=reach * error)


def test_a_slope_in_a_narrow_group():
    rng, noise = normals()
    age = np.r_[rng.uniform(0, 1, 300), rng.uniform(20, 80, 300)]
    sleep = np.where(age < 2, 16 - 3 * age + 1.5 * noise(600), 8 - 0.01 * age + noise(600))
    rows = pd.DataFrame({"g": np.repeat(["infant", "adult"], 300), "age": age, "sleep": sleep})
    fit = bs.fit("sleep ~ age", rows, group="g", seed=1)
    assert_near(fit, "sleep~age[infant]", *least_squares([age[:300]], sleep[:300])[0])


@pytest.mark.parametrize("term", ["year:w", "both"])
def test_an_uncentred_product_with_missing_values(term):
    rng, noise = normals()
    year, w = rng.integers(2000, 2021, 1000).astype(float), noise(1000)
    rows = pd.DataFrame({"year": year, "w": w, "y": 0.05 * (year - 2010) * (1 + w) + noise(1000)})
    rows.loc[rng.random(1000) < 0.1, "year"] = np.nan
    rows["both"] = rows.year * rows.w
    whole = rows.dropna()
    right = least_squares([whole.year, whole.w, whole.both], whole.y)[2]
    assert_near(bs.fit(f"y ~ year + w + {term}", rows, seed=1), f"y~{term}", *right, reach=1)


def test_a_cubic_in_calendar_years():
    rng, noise = normals()
    t = rng.integers(1980, 2021, 1000).astype(float)
    z = (t - t.mean()) / t.std()
    rows = pd.DataFrame({"t": t, "t2": t**2, "t3": t**3, "y": 0.3 * z + 0.2 * z**2 + 0.3 * z**3 + noise(1000)})
    assert_near(bs.fit("y ~ t + t2 + t3", rows, seed=1), "y~t3", *least_squares([t, t**2, t**3], rows.y)[2])


def test_latent_basis_growth():
    _, noise = normals()
    level, slope = 10 + noise(1000), 0.2 + 0.05 * noise(1000)
    rows = pd.DataFrame({f"y{k}": level + t * slope + 0.7 * noise(1000) for k, t in enumerate([0, 1, 3, 6, 12, 24])})
    text = "i =~ 1*y0 + 1*y1 + 1*y2 + 1*y3 + 1*y4 + 1*y5\ns =~ 0*y0 + 1*y1 + y2 + y3 + y4 + y5"
    assert_near(bs.fit(text, rows, growth=True, seed=1), "s~1", 0.168, 0.031)  # lavaan's


def test_a_growth_slope_as_a_predictor():
    _, noise = normals()
    u = noise(500)
    level, slope = 80 + 15 * noise(500), 0.5 + 0.3 * u
    rows = pd.DataFrame({f"y{k}": level + k * slope + 0.7 * noise(500) for k in range(5)})
    rows["z"] = 0.5 * u + 0.87 * noise(500)
    text = "i =~ 1*y0 + 1*y1 + 1*y2 + 1*y3 + 1*y4\ns =~ 0*y0 + 1*y1 + 2*y2 + 3*y3 + 4*y4\nz ~ i + s + 1"
    wide = bs.fit(text, rows, growth=True, priors=dict.fromkeys(["z~s", "z~1"], "normal(0, 100)"), seed=1).draws("z~s")
    assert_near(bs.fit(text, rows, growth=True, seed=1), "z~s", np.median(wide), wide.std())


def test_a_slope_within_clusters():
    rng, noise = normals()
    person, visit, start = np.repeat(np.arange(150), 4), np.tile([0, 0.25, 0.5, 0.75], 150), rng.uniform(20, 80, 150)
    y = visit + 0.01 * start[person] + noise(150)[person] + 0.7 * noise(600)
    rows = pd.DataFrame({"c": person, "age": start[person] + visit, "y": y})
    within = rows - rows.groupby("c").transform("mean")
    slope, error = least_squares([within.age], within.y)[0]
    fit = bs.fit("level: 1\ny ~ age\nlevel: 2\ny ~ age", rows, cluster="c", seed=1)
    assert_near(fit, "y~age[1]", slope, error * (4 / 3) ** 0.5)


# A factor's scale


def indicators(name, factor, loadings, rng):
    return {
        f"{name}{k}": w * factor + (1 - w * w) ** 0.5 * rng.normal(size=len(factor)) for k, w in enumerate(loadings)
    }


def with_useless_markers():
    rng, noise = normals()
    x, g = noise(400), np.repeat([0, 1], 200)
    a = 0.5 * x + 0.87 * noise(400) + 0.3 * g
    columns = {"x": x, "g": g, "z": 0.5 * a + noise(400)} | indicators("a", a, [0.05, 0.8, 0.8, 0.7, 0.7], rng)
    for name in "bc":
        columns |= indicators(name, 0.7 * a + 0.7 * noise(400), [0.05, 0.8, 0.7, 0.7], rng)
    return pd.DataFrame(columns)


FA, FB, FC = "fa =~ {a}\n", "fb =~ {b}\n", "fc =~ {c}\n"
SCALED = {
    "one factor": (FA, {}),
    "regressions": (FA + FB + "fa ~ x\nfb + z ~ fa + x", {}),
    "second order": (FA + FB + FC + "top =~ fa + fb + fc", {}),
    "groups": (FA + "z ~ fa", {"group": "g", "group_equal": ["loadings", "intercepts"]}),
    "small variance": (FA + FB, {"small_variance": "loadings"}),
}


def scalings_of(name):
    """Return the model under a useless marker, a good one, and a fixed variance."""
    (text, options), rows = SCALED[name], with_useless_markers()
    items = {key: [column for column in rows if column[0] == key] for key in "abc"}
    first = text.format(**{key: " + ".join(names) for key, names in items.items()})
    second = text.format(**{key: f"NA*{a} + 1*{b} + {' + '.join(rest)}" for key, (a, b, *rest) in items.items()})
    models = [bs.Model(first, rows, **options), bs.Model(second, rows, **options)]
    models.append(bs.Model(first, rows, std_lv=True, **options))
    # Under effect coding, the latent means of these two models keep priors in the data's units.
    return models + (
        [] if name in ("groups", "second order") else [bs.Model(first, rows, effect_coding=True, **options)]
    )


@pytest.mark.parametrize(
    "name", [*list(SCALED)[:2], *(pytest.param(n, marks=pytest.mark.slow) for n in list(SCALED)[2:])]
)
def test_the_standardized_solution_does_not_depend_on_the_marker(name):
    fits = [model.fit(seed=1) for model in scalings_of(name)]
    assert all(fit.converged for fit in fits)
    rows = fits[0].model.parameters
    for path in rows.loc[rows["op"].isin(["=~", "~"]), "name"]:
        first, *others = (np.abs(fit.draws(path, standardized=True)) for fit in fits)
        for other in others:
            assert other.mean() == pytest.approx(first.mean(), abs=0.15 * first.std()), path
            assert other.std() == pytest.approx(first.std(), rel=0.15), path


def standardized_sizes(table, values):
    cov = [block.cov for block in implied_moments(table, list(values))]
    return {
        p.name: np.abs(values[row])
        * np.sqrt(cov[p.block][p.source.name][p.source.name] / cov[p.block][p.target.name][p.target.name])
        for row, p in table.paths
        if p.source in table.latents
    }


@pytest.mark.parametrize("name", SCALED)
def test_the_standardized_prior_does_not_depend_on_the_marker(name):
    rng = np.random.default_rng(1)
    first, *others = (
        standardized_sizes(m.record.spec.table, prior_draws(m.record.spec, 8000, rng)) for m in scalings_of(name)
    )
    for other in others:
        assert min(stats.ks_2samp(first[path], other[path]).pvalue for path in first) > 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["regressions", "second order", "groups"])
def test_the_sampler_and_exact_draws_agree_on_the_prior(name):
    model = scalings_of(name)[0]
    exact = prior_draws(model.record.spec, 8000, np.random.default_rng(1))
    sampled = model.fit(seed=1).analysis.prior.flat
    for row in model.record.spec.table.independent:
        assert stats.ks_2samp(exact[row], sampled[row]).statistic < 0.08, model.record.spec.table.parameters[row].name


@pytest.mark.parametrize("name", SCALED)
def test_the_quantities_of_the_priors_and_the_values_determine_each_other(name):
    for model in scalings_of(name):
        spec = model.record.spec
        values = prior_draws(spec, 5, np.random.default_rng(1))
        quantities = spec.prior_quantities(values)
        for row, value in spec.scaling.values_at(quantities.__getitem__, np.sqrt).items():
            np.testing.assert_allclose(value**2 if spec.priors[row].prior.scale else value, values[row], rtol=1e-7)


def test_a_kept_file_has_the_priors_on_its_factors_scales():
    fit = bs.load(Path(__file__).parents[1] / "references" / "saved" / "scales.nc")
    priors = fit.model.parameters.set_index("name")["prior"]
    assert priors["f=~x2"] == "normal(0, 2.95614) on the scale of f"
    terms = fit.add_groups("log_prior")["log_prior"]["parameters"].sel(parameter="f=~x2")
    np.testing.assert_allclose(terms, -0.5 * fit.draws("f=~x2") ** 2 * fit.draws("f~~f") / 2.95614**2, rtol=1e-4)


# Random models, with wild units and origins in each group and level


def wild(rng, values, origin=True):
    unit = 10 ** rng.uniform(-2, 2)
    return unit * (values + origin * rng.choice([0, 5, 300]) * rng.normal())


def regression(rng, n):
    x, w = rng.normal(size=(2, n))
    close = x + 10 ** rng.uniform(-3, 0) * (unique := rng.normal(size=n))
    signal = rng.normal(size=5) @ [x, w, unique, x * w, x**2]
    x, w, close, y = (wild(rng, v) for v in (x, w, close, signal + 10 ** rng.uniform(-1.5, 0.5) * rng.normal(size=n)))
    return "y ~ x + w + close + x:w + square", {"x": x, "w": w, "close": close, "square": x**2, "y": y}, {}


def product(rng, n):
    x, w, e = rng.normal(size=(3, n))
    columns = {"x": x, "w": w, "y": rng.normal(size=3) @ [x, w, x * w] + e}
    return "y ~ x + w + x:w", {name: wild(rng, values) for name, values in columns.items()}, {}


def factors(rng, n):
    x, first, rest = rng.normal(size=(3, n))
    slope = rng.uniform(0.2, 0.85)
    second = slope * (0.8 * first + 0.6 * x) + (1 - slope**2) ** 0.5 * rest
    columns = {"x": x}
    for name, factor in {"a": first, "b": second}.items():
        loadings = np.r_[rng.uniform(0.2, 0.9), rng.uniform(0.6, 0.9, 3) * rng.choice([1, 1, -1], 3)]
        columns |= indicators(name, factor, loadings, rng)
    text = "f =~ a0 + a1 + a2 + a3\nh =~ b0 + b1 + b2 + b3\nh ~ f + x"
    return text, {name: wild(rng, values) for name, values in columns.items()}, {"std_lv": bool(rng.integers(2))}


def growth(rng, n):
    u, v, x = rng.normal(size=(3, n))
    is_basis, unit = rng.integers(2), 10 ** rng.uniform(-2, 2)
    level = rng.choice([0, 500]) + 10 ** rng.uniform(0, 1.5) * u
    slope = rng.choice([1, -20]) + rng.uniform(0.3, 1) * (v + 0.3 * x)
    times = [0, 1, 3, 6, 12] if is_basis else range(5)
    columns = {f"y{k}": unit * (level + t * slope + 0.7 * rng.normal(size=n)) for k, t in enumerate(times)}
    columns |= {"x": wild(rng, x), "z": wild(rng, 0.5 * v + 0.3 * u + rng.normal(size=n))}
    step = 10.0 ** rng.integers(-1, 3)
    loadings = "y2 + y3 + y4" if is_basis else " + ".join(f"{k * step:g}*y{k}" for k in (2, 3, 4))
    text = f"i =~ 1*y0 + 1*y1 + 1*y2 + 1*y3 + 1*y4\ns =~ 0*y0 + {step:g}*y1 + {loadings}\ni + s ~ x\nz ~ i + s + 1"
    return text + "\ni ~~ s", columns, {"growth": True}


def levels(rng, n):
    cluster = np.repeat(np.arange(n // 4), 4)
    (x, e, d), (between, w, u) = rng.normal(size=(3, n)), rng.normal(size=(3, n // 4))[:, cluster]
    spreads = 10 ** rng.uniform(0, 2, 2)
    y = 0.7 * x + e + 0.5 * d + spreads[1] * (0.5 * between + 0.5 * w + u)
    columns = {"x": x + spreads[0] * between, "w": w, "y": y, "d": d}
    columns = {name: wild(rng, values) for name, values in columns.items()} | {"c": cluster}
    return "level: 1\ny ~ x + d\nlevel: 2\ny ~ x + w", columns, {"cluster": "c"}


def ordinal(rng, n):
    responses = indicators("o", rng.normal(size=n), np.r_[rng.uniform(0.3, 0.9), rng.uniform(0.6, 0.92, 3)], rng)
    columns = {
        name: np.digitize(values, rng.normal(0, 0.3) + np.array([-0.8, 0, 0.8])) for name, values in responses.items()
    }
    return "f =~ o0 + o1 + o2 + o3", columns, {"ordered": True, "std_lv": bool(rng.integers(2))}


def invariant(rng, n):
    """Equal loadings and intercepts, in groups whose factors lie far apart and differ in spread."""
    group = np.arange(n) % 3
    factor = rng.normal(0, 4, 3)[group] + 10 ** rng.uniform(0, 1, 3)[group] * rng.normal(size=n)
    columns = {k: wild(rng, v) for k, v in indicators("a", factor, rng.uniform(0.5, 0.9, 4), rng).items()}
    options = {"group": "g", "group_equal": ["loadings", "intercepts"], "std_lv": bool(rng.integers(2))}
    return "f =~ a0 + a1 + a2 + a3", columns | {"g": group}, options


DESIGNS = [
    *((regression, "rows"), (regression, "groups"), (product, "missing"), (regression, "published")),
    *((kind, form) for kind in (factors, growth) for form in ("rows", "groups", "missing", "published")),
    *((levels, form) for form in ("rows", "groups", "missing")),
    (invariant, "rows"),
    (invariant, "missing"),
    (ordinal, "rows"),
]


def random_model(kind, form, seed, n=1200):
    rng = np.random.default_rng(seed)
    text, columns, options = kind(rng, n)
    rows = pd.DataFrame(columns)
    if form == "groups":
        other = pd.DataFrame(next(made for made in iter(lambda: kind(rng, n), None) if made[0] == text)[1])
        other = other.assign(c=other["c"] + n) if "c" in other else other
        rows, options = pd.concat([rows.assign(g="one"), other.assign(g="two")]), options | {"group": "g"}
    if form == "missing":
        for name in rng.choice(rows.columns.difference(["c", "g", "w"]), 2, replace=False):
            rows.loc[rng.random(n) < 0.2, name] = np.nan
    if form == "published":
        rows = rows.assign(xw=rows["x"] * rows["w"]) if "w" in rows else rows
        return bs.Model(text.replace("x:w", "xw"), sample_cov=rows.cov(), sample_mean=rows.mean(), n=n, **options)
    return bs.Model(text, rows, **options)


def distances_from_the_maximum(model):
    """Return how many standard errors each identified parameter's median lies from the likelihood's maximum."""
    fit, spec, sample = model.fit(seed=1), model.record.spec, model.record.sample
    assert fit.converged
    draws, rows = fit.analysis.posterior.flat, list(spec.table.independent)
    best = evaluation.best_fit(
        spec, fit.analysis.likelihood.kernel_parts(draws[:, 0]), sum(sample.sizes), draws[:, ::20]
    )
    information = fit.analysis.likelihood.total_information(best[:, None])[0]
    sizes = np.sqrt(np.diag(information))
    errors = np.sqrt(np.diag(np.linalg.inv(information / sizes / sizes[:, None]))) / sizes
    names = [spec.table.parameters[row].name for row in rows]
    distances = pd.Series(np.abs(np.median(draws, axis=1) - best)[rows] / errors, names)
    # A variance within two errors of zero has a skewed likelihood, whose median is not its maximum.
    is_clear = [
        spec.table.parameters[row].kind != "variances" or best[row] > 2 * e for row, e in zip(rows, errors, strict=True)
    ]
    return distances[(fit.summary().loc[names, "status"] == "identified") & np.array(is_clear)]


@pytest.mark.parametrize(
    ("kind", "form", "seed"),
    [
        pytest.param(kind, form, 100 * turn + k, marks=[pytest.mark.slow] * (turn > 0 or k % 2))
        for turn in range(4)
        for k, (kind, form) in enumerate(DESIGNS)
    ],
)
def test_the_median_is_within_half_an_error_of_the_maximum_likelihood(kind, form, seed):
    distances = distances_from_the_maximum(random_model(kind, form, seed))
    assert distances.max() < 0.5, distances.idxmax()


def awkward_models():
    _, noise = normals(3)
    cluster, (x, z, u, e) = np.repeat(np.arange(200), 4), noise(4, 800)
    w, effect = noise(2, 200)[:, cluster]
    waves = pd.DataFrame({f"y{k}": 100 + 15 * x + k * (2 + 0.3 * u) + 0.7 * noise(800) for k in range(5)})
    planned = waves.mask(np.equal.outer(np.arange(800) % 5, range(5))).assign(z=u + e)
    level, levels = "i =~ 1*y0 + 1*y1 + 1*y2 + 1*y3 + 1*y4\ns =~ ", "level: 1\ny ~ x\nlevel: 2\ny ~~ y"
    instrumented = 0.3 * z + u + 0.3 * e
    return {
        "no intercept": ("y ~ x + 0*1", {"x": 50 + x, "y": 5000 + e}, {}),
        "instrument": ("x ~ z; y ~ x; x ~~ y", {"z": z, "x": instrumented, "y": 5 * (instrumented - u) + 0.3 * x}, {}),
        "time in years": (level + " + ".join(f"{2000 + k}*y{k}" for k in range(5)), waves, {"growth": True}),
        "no complete row": (level + "0*y0 + 1*y1 + 2*y2 + 3*y3 + 4*y4\nz ~ i + s + 1", planned, {"growth": True}),
        "little within": (
            levels,
            {"c": cluster, "x": 17 * w + 0.3 * x, "y": 17 * w + 0.3 * x + effect + e},
            {"cluster": "c"},
        ),
        "nothing within": (levels, {"c": cluster, "x": w, "y": 30 * w + 20 * effect + e}, {"cluster": "c"}),
    }


@pytest.mark.parametrize("name", awkward_models())
def test_awkward_designs_stay_near_the_maximum_likelihood(name):
    text, columns, options = awkward_models()[name]
    distances = distances_from_the_maximum(bs.Model(text, pd.DataFrame(columns), **options))
    assert distances.max() < 0.5, distances.idxmax()


@pytest.mark.parametrize("seed", range(20))
def test_a_degenerate_pilot_estimate_leaves_priors_of_ordinary_width(seed):
    """Twenty rows of weak indicators often have a negative variance, or no maximum at all."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(indicators("a", rng.normal(size=20), [0.3, 0.5, 0.5], rng))
    spec = bs.Model("f =~ a0 + a1 + a2", rows).record.spec
    widths = [entry.prior.arguments[-1] for entry in spec.priors.values()]
    assert 1.5 * rows.std().min() <= min(widths) * 1.001
    assert max(widths) < 10 * rows.std().max()


@pytest.mark.parametrize("name", ["time in years", "no complete row"])
def test_a_model_too_large_for_the_pilot_estimate_still_has_its_means_centred(name, monkeypatch):
    text, columns, options = awkward_models()[name]
    monkeypatch.setattr("bayessem.spec.priors.pilot.scoring.WORK", 0)
    model = bs.Model(text, pd.DataFrame(columns), **options)
    assert not model.record.spec.pilot.is_fitted
    assert distances_from_the_maximum(model)[["i~1", "s~1"]].max() < 0.5


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 500), marks=pytest.mark.slow)])
def test_both_coordinates_have_the_priors_density_in_random_models(seeds, holzinger):
    checked = 0
    for seed in seeds:
        rng = random.Random(seed)
        try:
            spec = bs.Model(random_text(rng, loops=True), holzinger, **random_options(rng)).record.spec
        except bs.BayesSEMError:
            continue
        rows, rests = spec.table.independent, []
        for own_scales in (True, False) if spec.factor_scales else ():
            steps = 1e-6 * np.eye(len(rows))
            centres = np.random.default_rng(seed).uniform(-0.3, 0.9, (2, len(rows), 1))
            for centre in centres:
                points = dict(zip(rows, centre + np.c_[steps, -steps, np.zeros(len(rows))], strict=True))
                with np.errstate(invalid="ignore"):
                    walk = Transform(
                        spec, Parameterization(own_scales=own_scales), lambda row, _, points=points: points[row]
                    )
                    values = np.array(np.broadcast_arrays(*walk.values))
                    if not np.isfinite(walk.validity + values).all():
                        continue
                up, down = np.split(np.array(list(spec.prior_quantities(values).values()))[:, :-1], 2, axis=1)
                stated = sum(evaluation.log_priors(spec, values).values())[-1] + np.linalg.slogdet(up - down)[1]
                rests.append((own_scales, (walk.log_prior + walk.log_jacobian)[-1] - stated))
        for (parameterization, one), (same, other) in pairwise(rests):
            checked += parameterization == same
            assert parameterization != same or one == pytest.approx(other, abs=1e-3), seed
    assert checked > len(seeds) / 4
