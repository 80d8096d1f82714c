"""What a fit says of classes and transitions that its data leave open or nearly empty."""

import numpy as np
import pandas as pd
import pytest
from class_ranks import chain, waves
from helpers import fit_unidentified

import bayessem as bs

pytestmark = pytest.mark.slow


def test_only_the_end_waves_are_unidentified_and_their_bounds_hold_the_truth():
    truth = {f"u{wave}|t1[{k}]": cut for wave in range(1, 5) for k, cut in ((1, 2.0), (2, -2.0))} | {"c1~1[1]": 0.6}
    truth |= {name: value for k in (2, 3, 4) for name, value in ((f"c{k}~1[1]", -1.5), (f"c{k}~c{k - 1}(1)[1]", 3.5))}
    options = waves(4) | {"ordered": {f"u{k}": [0, 1] for k in range(1, 5)}}
    rows = bs.Model(chain(4), **options).simulate(4000, truth, seed=1)
    fit = fit_unidentified(chain(4), rows, **options)
    status = fit.summary()["status"]
    assert set(status[["share(c1)[1]", "transition(c3, c4)[1,1]", "u4|t1[2]"]]) == {"unidentified"}
    assert set(status[["share(c2)[1]", "transition(c2, c3)[1,1]", "u3|t1[2]"]]) == {"identified"}
    assert "errors or change" in [finding.kind for finding in fit.diagnose().findings]
    low, high = fit.bounds("transition(c3, c4)[1,1]")
    assert 0.6 < low < 1 / (1 + np.exp(-2.0)) < high == pytest.approx(1, abs=1e-3)


def test_a_move_that_nobody_makes_is_named():
    rng = np.random.default_rng(0)
    first = rng.random(400) < 0.3
    second = first | (rng.random(400) < 0.2)
    rows = pd.DataFrame({"y1": 6 * first + rng.normal(size=400), "y2": 6 * second + rng.normal(size=400)})
    fit = bs.fit("c1 =~ y1\nc2 =~ y2\nc2 ~ c1", rows, classes={"c1": 2, "c2": 2}, invariant=True, seed=1)
    findings = {finding.kind: finding.parameters for finding in fit.diagnose().findings}
    assert findings["empty cell"] == ("transition(c1, c2)[2,1]",)
    assert "empty class" not in findings
