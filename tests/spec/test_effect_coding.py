"""Effects coding only chooses a factor's unit and origin, whatever its indicators' family."""

import numpy as np
import pytest

import bayessem as bs

TEXT, ITEMS = "f =~ a + b + c", ["a", "b", "c"]


@pytest.mark.parametrize("options", [{"ordered": ITEMS}, {"family": dict.fromkeys(ITEMS, "poisson")}])
def test_indicators_that_are_not_normal_have_the_likelihood_of_a_marker(options):
    rows = bs.Model(TEXT, **options).simulate(60, seed=1)
    marked, coded = bs.Model(TEXT, rows, **options), bs.Model(TEXT, rows, effect_coding=True, **options)
    assert coded.identify().identified
    loadings, intercepts = np.array([1.0, 0.5, 0.9]), np.array([0.2, 0.6, 1.0])
    unit, origin = loadings.mean(), intercepts.mean()

    def named(loadings, variance, intercepts):
        values = {f"f=~{name}": loading for name, loading in zip(ITEMS, loadings, strict=True)} | {"f~~f": variance}
        if "ordered" in options:
            return values | {f"{name}|t{k}": k - 1.5 for name in ITEMS for k in (1, 2)}
        return values | {f"{name}~1": intercept for name, intercept in zip(ITEMS, intercepts, strict=True)}

    as_coded = named(loadings / unit, 0.3 * unit**2, intercepts - origin * loadings / unit)
    as_coded |= {} if "ordered" in options else {"f~1": origin}
    assert coded.loglik(as_coded) == pytest.approx(marked.loglik(named(loadings, 0.3, intercepts)), rel=1e-4)
