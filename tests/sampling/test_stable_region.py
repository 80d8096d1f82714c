"""Fixed lagged effects keep to the stable region, in coordinates that have no wall."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayessem as bs
from bayessem.sampling.parameterization import Parameterization, Transform, coordinates_of
from bayessem.sampling.stable_region import can_be_scaled
from bayessem.studies.prior_draws import prior_draws

MODELS = {
    "one lag": ("y ~ lag(y)", {}),
    "three lags": ("y ~ lag(y) + lag(y, 3)", {}),
    "two variables": ("x + y ~ lag(x) + lag(y)", {}),
    "through a path": ("x ~ lag(y); y ~ x + lag(y, 2)", {}),
    "equal in groups": ("x ~ c(a, a)*lag(x) + lag(y); y ~ lag(x)", {"group": {"g": ["A", "B"]}}),
}


def transformed(spec, coordinates):
    by_row = dict(zip(spec.table.independent, coordinates, strict=True))
    return Transform(spec, Parameterization(), lambda row, _: by_row[row])


def spec_of(text, options):
    return bs.Model(text, time="t", **options).record.spec


@pytest.mark.parametrize("name", MODELS)
def test_all_coordinates_are_stable_and_can_be_found_again(name):
    spec = spec_of(*MODELS[name])
    (cycles,) = spec.stable_sets
    coordinates = np.random.default_rng(1).normal(size=(len(spec.table.independent), 200))
    values = np.array(np.broadcast_arrays(*transformed(spec, coordinates).values))
    radius = cycles.radius(values)
    assert 0.95 < radius.max() < 1
    clear = radius < 0.99
    assert coordinates_of(spec, Parameterization(), values)[:, clear] == pytest.approx(coordinates[:, clear], abs=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_the_jacobian_is_that_of_the_map(name):
    spec = spec_of(*MODELS[name])
    (cycles,), rows = spec.stable_sets, spec.table.independent
    places, rng = [rows.index(row) for row in cycles.leads], np.random.default_rng(2)
    moves, differences = 1e-6 * np.eye(len(rows))[:, places], []
    for size in (0.3, 1.0, 1.5, 2.0):
        point = np.full(len(rows), 0.5)
        point[places] = size * rng.uniform(0.7, 1.3, len(places))
        up, down = (transformed(spec, point[:, None] + sign * moves).values for sign in (1, -1))
        slopes = [(up[row] - down[row]) / 2e-6 for row in cycles.leads]
        differences.append(np.linalg.slogdet(slopes)[1] - transformed(spec, point).log_jacobian)
    assert np.ptp(differences) < 1e-3


def test_exact_draws_of_the_prior_fill_the_triangle_of_two_lags():
    spec = spec_of("y ~ lag(y) + lag(y, 2)", {})
    first, second = prior_draws(spec, 4000, np.random.default_rng(0))[:2]
    assert (np.abs(first) < 1.001 - second).all() and (second > -1.001).all()
    assert first.max() > 1.5


@pytest.mark.parametrize(
    "text", ["y ~ 0.5*lag(y) + lag(y, 2)", "y ~ a*lag(y) + a*lag(y, 2)", 'y ~ prior("gamma(2, 2)")*lag(y)']
)
def test_coefficients_that_cannot_shrink_together_get_an_inequality(text):
    spec = spec_of(text, {})
    (cycles,) = spec.stable_sets
    transform = transformed(spec, np.random.default_rng(0).normal(size=(len(spec.table.independent), 100)))
    is_stable = cycles.radius(np.array(np.broadcast_arrays(*transform.values))) < 1
    assert not can_be_scaled(spec, cycles) and 0 < is_stable.mean() < 1
    assert ((transform.margins[0] > 0) == is_stable).all()


def test_only_what_leads_back_to_itself_and_is_not_random_is_restricted():
    text = 'level: 1\n x ~ lag(x)\n y ~ rv("s")*lag(y) + lag(x)\nlevel: 2\n y ~~ s'
    priors = bs.Model(text, cluster="person", time="t").parameters.set_index("name")["prior"].dropna()
    assert list(priors.index[priors.str.contains("where stable")]) == ["x~lag(x)[1]"]


def test_a_random_walk_has_the_exact_posterior():
    y = np.random.default_rng(4).normal(size=60).cumsum()
    fit = bs.fit(
        "y ~ a*lag(y); y ~ 0*1; y ~~ 1*y", pd.DataFrame({"y": y, "t": range(60)}), time="t", draws=2000, seed=1
    )
    a = np.linspace(0.6, 1, 4000, endpoint=False)
    log_posterior = stats.norm.logpdf(a) + stats.norm.logpdf(y[0], scale=(1 - a * a) ** -0.5)
    log_posterior += stats.norm.logpdf(y[1:, None] - a * y[:-1, None]).sum(axis=0)
    mass = np.exp(log_posterior - log_posterior.max()).cumsum()
    below = [(fit.draws("a") < np.interp(share * mass[-1], mass, a)).mean() for share in (0.1, 0.5, 0.9)]
    assert fit.converged and below == pytest.approx([0.1, 0.5, 0.9], abs=0.03)
