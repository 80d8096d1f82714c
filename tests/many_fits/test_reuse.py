"""What a series of fits passes on, and what its table spares."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from helpers import data
from scipy import stats

import bayessem as bs
from bayessem.many_fits.comparison import paired_terms
from bayessem.state.earlier_fits import start_after

TEXT = "f =~ x4 + x5 + x6"


def test_a_start_takes_the_earlier_values_of_the_names_that_remain():
    earlier = bs.fit(TEXT, data("holzinger"), seed=1).analysis.posterior
    spec = bs.Model(f"{TEXT} + x1\nx6 ~~ start(0.77)*x6", data("holzinger")).record.spec
    start = {
        parameter.name: value
        for parameter, value in zip(spec.table.parameters, start_after(earlier, spec), strict=True)
    }
    for name in ("f=~x5", "x4~~x4", "f~~f"):
        assert start[name] in earlier.flat[earlier.spec.table.rows_by_name[name]]
    assert start["x6~~x6"] == 0.77
    assert 0.2 < start["f=~x1"] < 0.8


def test_an_unconverged_fit_gives_no_start():
    model = bs.Model(TEXT, data("holzinger"))
    with pytest.warns(bs.BayesSEMWarning):
        earlier = model.fit(draws=20, seed=1).analysis.posterior
    assert start_after(earlier, model.record.spec) is None


def test_a_table_of_many_cases_has_loos_terms_and_smooths_only_uneven_ratios(monkeypatch):
    y = np.append(np.random.default_rng(0).normal(size=599), 25.0)
    fit = bs.fit("y ~~ 1*y\ny ~ m*1", pd.DataFrame({"y": y}), priors={"m": "normal(0, 1)"}, seed=1)
    rows, psislw = [], array_stats.psislw
    monkeypatch.setattr(array_stats, "psislw", lambda ratios, *rest: rows.append(len(ratios)) or psislw(ratios, *rest))
    terms = np.sort(paired_terms({"only": fit})["only"])
    assert rows == [1]
    np.testing.assert_allclose(terms, np.sort(fit.loo().elpd_i), rtol=1e-12)
    exact = stats.norm((y.sum() - y) / 600, np.sqrt(1 + 1 / 600)).logpdf(y)
    np.testing.assert_allclose(terms[1:], np.sort(exact)[1:], atol=0.01)
    assert np.isfinite(fit.loo().pareto_k).all()
