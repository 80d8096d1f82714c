"""The search for the classes of each kind of model reaches the mode that lies at the true values."""

import numpy as np
import pytest

import bayessem as bs
from bayessem.sampling.modes import ModeSearch
from bayessem.sampling.parameterization import Parameterization
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.spec.description.values import completed, generic_values

TWO_WAVES = "c1 =~ y1 + v1\nc2 =~ y2 + v2\nc2 ~ c1"
ONE_ITEM = "c1 =~ a1\nc2 =~ a2\nc3 =~ a3\nc4 =~ a4\nc2 ~ p*c1\nc3 ~ p*c2\nc4 ~ p*c3"
THREE, FOUR_WAVES = {"c1": 3, "c2": 3}, {"classes": {f"c{wave}": 2 for wave in (1, 2, 3, 4)}, "invariant": True}
SERIES = {"classes": {"c": 3}, "time": "t", "cluster": "id"}
KINDS = {
    "waves with no ties": (TWO_WAVES + " + x", {"classes": THREE}),
    "groups with no ties": (TWO_WAVES, {"classes": THREE, "invariant": True, "group": "g"}),
    "one item at each wave": (ONE_ITEM, {**FOUR_WAVES, "ordered": {f"a{wave}": [0, 1] for wave in (1, 2, 3, 4)}}),
    "stayers": (ONE_ITEM, {**FOUR_WAVES, "stayers": True}),
    "a trait": (TWO_WAVES + "\nu =~ 1*y1 + 1*v1 + 1*y2 + 1*v2", {"classes": THREE, "invariant": True}),
    "a chain": ("c =~ y + v\nc ~ lag(c)", SERIES),
    "classes of clusters in groups": (
        "level: 1\ncw =~ y + v\nlevel: 2\ncw ~ cb",
        {"classes": {"cw": 2, "cb": 2}, "cluster": "id", "group": "g"},
    ),
    "growth": ('level: 1\ny ~ rv("s")*t\nlevel: 2\nclass =~ y + s', {"classes": 3, "cluster": "id"}),
}


def true_values(spec):
    """Return values with distinct classes, which most cases stay in."""
    values, rows = np.array(generic_values(spec.table)), spec.class_rows
    for classifier, count in rows.counts.items():
        for place, line in enumerate(rows.lines[classifier]):
            values[line] = 3.0 * np.roll(np.arange(count) - (count - 1) / 2, place)
        values[rows.log_odds[classifier]] = 0.0
    for row, p in spec.table.of_kind("memberships"):
        if p.given:
            values[row] = 1.5 + 1.5 * (p.given[0][1] == spec.table.class_of(row))
        elif not p.predictor and rows.variable(rows.classifier_of(spec.table.in_all_classes[row][0])).parents:
            values[row] = -1.5
    return completed(spec.table, values[:, None])[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_mode_near_the_truth_is_better_than_the_one_that_is_found(kind):
    text, options = KINDS[kind]
    planned = bs.Model(text, **options)
    truth, table = true_values(planned.record.spec), planned.record.table
    by_name = {table.parameters[row].name: truth[row] for row in table.independent}
    sizes = {"cluster_size": 8} if "cluster" in options else {}
    record = bs.Model(text, planned.simulate(640, by_name, seed=1, **sizes), **options).record
    spec, parts = record.spec, record.likelihood.kernel_parts(truth)
    search = ModeSearch(spec, parts, Parameterization(frozenset()), record.sample, np.random.default_rng(1))
    found = search.optimize(start_values(spec, initial_estimates(spec)))
    from_truth = ModeSearch(spec, parts, Parameterization(frozenset()), record.sample, search.rng, [truth])
    assert found.log_density > from_truth.optimize(truth).log_density - 0.3
