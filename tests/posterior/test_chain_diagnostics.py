"""The diagnostics of many quantities at once are those that ArviZ's default methods give each one."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from bayessem.posterior import quantities
from bayessem.posterior.quantities import Quantities


def awkward_draws(chains, length):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(chains, length))
    return {
        "normal": normal,
        "slow": normal.cumsum(axis=1),
        "rejections": np.repeat(normal, 3, axis=1)[:, :length],
        "discrete": rng.poisson(1.0, (chains, length)).astype(float),
        "unequal spreads": normal * (1 + np.arange(chains))[:, None],
        "ratio": normal / rng.normal(size=(chains, length)),
        "fewer draws": normal[:, ::2],
    }


@pytest.mark.parametrize(("chains", "length"), [(4, 200), (3, 101), (2, 11), (1, 60)])
def test_the_figures_are_arvizs(chains, length):
    by_name = awkward_draws(chains, length)
    found = Quantities(by_name).diagnostics
    for name, draws in by_name.items():
        expected = [
            array_stats.ess(draws),
            array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
            array_stats.rhat(draws if chains > 1 else draws.reshape(2, -1)),
        ]
        assert found.loc[name].to_numpy() == pytest.approx(np.array(expected), rel=1e-10), name


def test_a_constant_has_none_and_convergence_does_not_pay_for_the_tails(monkeypatch):
    monkeypatch.setattr(quantities, "tail_ess", None)
    mixing = Quantities({"constant": np.ones((4, 50)), **awkward_draws(4, 50)}).mixing
    assert list(mixing.index[mixing.isna().any(axis=1)]) == ["constant"]
