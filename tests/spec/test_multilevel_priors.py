"""The default priors of random variances, of slopes above level 1 and of products with levels follow the units."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.common.errors.BayesSEMWarning")


@pytest.fixture(scope="module")
def rows():
    rng, room = np.random.default_rng(1), np.repeat(np.arange(60), 8)

    def noise():
        return rng.normal(size=len(room))

    def by_room():
        return rng.normal(size=60)[room]

    x, z, w, f = noise() + by_room(), noise(), by_room(), noise()
    y = 0.5 * x + 0.3 * x * z + 0.4 * f + 0.3 * w + by_room() + np.exp(0.3 * by_room()) * noise()
    indicators = {name: f + noise() + 0.3 * by_room() for name in "abc"}
    return pd.DataFrame({"room": room, "school": room // 4, "x": x, "z": z, "w": w, "y": y, **indicators})


def spec_of(rows, *levels):
    text = "\n".join(f"level: {number}\n{block}" for number, block in enumerate(levels, 1))
    return bs.Model(text, rows, cluster=["room", "school"][: len(levels) - 1]).record.spec


def arguments(spec, name):
    return np.array(spec.priors[spec.table.find(name)].prior.arguments)


def quantities(spec, given):
    """Return what each prior is on, in its prior's SDs from its centre, where all that is not given is 0 or 1."""
    table = spec.table
    values = {row: given.get(table.parameters[row].name, 0.0) for row in table.independent}
    values |= {row: values[row] or 1.0 for row in table.variance_rows.values() if row in values}
    on = spec.prior_quantities(np.array(table.complete(values)))
    normal = {row: entry.prior.arguments for row, entry in spec.priors.items() if entry.prior.family == "normal"}
    return {table.parameters[row].name: (on[row] - centre) / sd for row, (centre, sd) in normal.items()}


def test_a_log_variance_moves_with_the_log_of_its_unit(rows):
    levels = 'y ~ x; y ~~ rv("v")*y', "y + v ~ w"
    plain, rescaled = spec_of(rows, *levels), spec_of(rows.assign(y=1000 * rows["y"] + 5e4), *levels)
    shift = arguments(rescaled, "v~1[2]") - arguments(plain, "v~1[2]")
    assert shift == pytest.approx([2 * np.log(1000), 0], abs=1e-4)
    residuals = rows["y"] - 0.5 * rows["x"]
    within_variance = residuals.groupby(rows["room"]).var(ddof=0).mean()  # about the rooms' means
    assert arguments(plain, "v~1[2]")[0] == pytest.approx(np.log(within_variance), abs=0.1)
    for name in ("v~~v[2]", "v~w[2]"):
        assert arguments(rescaled, name) == pytest.approx(arguments(plain, name))


def test_the_prior_of_a_log_variance_holds_at_its_predictors_means(rows):
    levels = 'y ~~ rv("v")*y; sd(y) ~ z', "v ~ w"
    slopes = {"sd(y)~z[1]": 0.2, "v~w[2]": 0.3}
    plain = quantities(spec_of(rows, *levels), {**slopes, "v~1[2]": 0.5})
    moved = rows.assign(z=rows["z"] + 10, w=rows["w"] + 100)
    assert quantities(spec_of(moved, *levels), {**slopes, "v~1[2]": 0.5 - 2 * 0.2 * 10 - 0.3 * 100}) == pytest.approx(
        plain, abs=1e-4
    )


def test_the_prior_of_a_within_slope_ignores_its_predictors_origin(rows):
    levels = 'y ~ rv("s")*x', "y ~ x"
    plain, moved = spec_of(rows, *levels), spec_of(rows.assign(x=rows["x"] + 1000), *levels)
    for name in ("s~1[2]", "s~~s[2]", "y~~y[2]"):
        assert arguments(moved, name) == pytest.approx(arguments(plain, name), rel=1e-4)


def test_a_slope_of_a_slope_has_the_unit_of_its_path_and_is_centred(rows):
    levels = 'y ~ rv("s")*z', 's ~ rv("r")*w', "y ~~ y"
    plain = spec_of(rows, *levels)
    other = spec_of(rows.assign(y=30 * rows["y"], z=2 * rows["z"], w=5 * rows["w"] + 200), *levels)
    for name, unit in [("r~1[3]", 30 / 2 / 5), ("r~~r[3]", 30 / 2 / 5), ("s~~s[3]", 30 / 2), ("s~~s[2]", 30 / 2)]:
        assert arguments(other, name) == pytest.approx(unit * arguments(plain, name), rel=1e-3)


def test_a_product_of_values_has_its_priors_at_the_whole_means(rows):
    levels = "y ~ x + z + x:z; sd(y) ~ z", "y ~ x"
    plain = quantities(spec_of(rows, *levels), {"y~x:z[1]": 0.3, "y~z[1]": 0.1})
    moved = quantities(spec_of(rows.assign(x=rows["x"] + 50), *levels), {"y~x:z[1]": 0.3, "y~z[1]": 0.1 - 0.3 * 50})
    for name in ("y~z[1]", "y~x:z[1]"):
        assert moved[name] == pytest.approx(plain[name], rel=1e-3)


def test_a_factors_random_variance_sets_no_scale_while_its_mean_is_free(rows):
    spec = spec_of(rows, 'f =~ NA*a + b + c; f ~~ rv("v")*f', "v ~ w")
    assert spec.factor_scales == []


@pytest.mark.slow
def test_a_fit_of_random_variances_that_covary_ignores_units_and_origins(rows):
    text = 'level: 1\n a ~~ rv("u")*a + y\n y ~~ rv("v")*y\n sd(y) ~ z\nlevel: 2\n v ~ w'
    far = rows.assign(y=1000 * rows["y"] + 5e5, w=rows["w"] + 2000, z=rows["z"] + 2)
    plain, moved = (bs.fit(text, data, cluster="room", draws=300, chains=2, cores=1, seed=1) for data in (rows, far))
    for name in ("v~w[2]", "v~~v[2]", "sd(y)~z[1]", "`a~~y[1]` / sqrt(`a~~a[1]` * `y~~y[1]`)"):
        assert np.mean(moved.draws(name)) == pytest.approx(
            np.mean(plain.draws(name)), abs=0.3 * np.std(plain.draws(name))
        )
    log_variance = moved.draws("v~1[2]") + moved.draws("v~w[2]") * far["w"].mean()
    assert np.log(moved.draws("y~~y[1]")) == pytest.approx(log_variance)
