"""The rank of models with several class variables, groups, levels and chains, against known and numerical ranks."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from class_ranks import (
    NODES,
    WEIGHTS,
    Cells,
    chain,
    clustered,
    deficiency_of_scores,
    flat_rows,
    numerical_verdict,
    random_mixed_waves,
    random_transitions,
    side_by_side,
    waves,
)

import bayessem as bs


def verdict(model):
    table, found = model.record.table, model.identify()
    return found.deficiency, {name for name in found.unidentified if table.rows_by_name[name] in table.independent}


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 70))])
def test_the_rank_is_that_of_the_whole_table_of_patterns(seed):
    model, rows = random_transitions(seed)
    assert verdict(model) == numerical_verdict(model, rows)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_the_rank_of_other_indicators_is_that_of_the_scores(seed):
    model = random_mixed_waves(seed)
    assert model.identify().deficiency == deficiency_of_scores(model)


def test_a_factor_tells_apart_only_its_own_classes():
    text, options = "f =~ y1 + y2\nc1 =~ f\nc2 =~ a\nc2 ~ c1", {"ordered": {"a": [0, 1]}}
    assert bs.Model(text, classes={"c1": 2, "c2": 2}, **options).identify().deficiency == 2


def test_additive_log_odds_have_less_rank_than_arbitrary_ones_would():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(3, size=(200, 4)), columns=["u1", "u2", "u3", "u4"])
    rows = rows.assign(z=rng.integers(2, size=200), group=0)
    model = bs.Model(f"{chain(4)}\nc2 ~ z\nc3 ~ c2:c1", rows, **waves(4))
    assert verdict(model) == numerical_verdict(model, rows)
    assert model.identify().deficiency == 3


@pytest.mark.parametrize(
    ("count", "label", "options", "deficiency"),
    [
        (2, "", {"invariant": True}, 2),
        (3, "", {"invariant": True}, 0),  # Wiggins 1973
        (3, "", {}, 4),
        (4, "", {}, 4),  # van de Pol and de Leeuw 1986: only the ends, however many waves
        (12, "", {}, 4),
        (4, "p*", {}, 0),
        (3, "p*", {"invariant": True, "stayers": True}, 0),
    ],
)
def test_chains_of_one_binary_item(count, label, options, deficiency):
    found = bs.Model(chain(count, label), clustered(1), **waves(count), **options).identify()
    assert (found.deficiency, found.method) == (deficiency, "exact")


def test_two_tests_need_two_groups():
    """Hui and Walter (1980)."""
    rows, options = clustered(1), {"classes": 2, "group": "group"}
    found = bs.Model("u1 + u2 | t1", rows, group_equal=["thresholds"], **options).identify()
    assert (found.deficiency, found.n_free, found.n_moments) == (0, 6, 6)
    assert (
        bs.Model("u1 + u2 | t1", rows, group_equal=["thresholds", "memberships"], **options).identify().deficiency == 2
    )
    assert bs.Model("u1 + u2 | t1", rows, **options).identify().deficiency == 4


@pytest.mark.parametrize(("length", "stayers", "count"), list(product([2, 3, 4], [False, True], [2, 3])))
def test_a_chain_has_one_rank_in_both_formats(length, stayers, count):
    rows, options = clustered(length), {"link": "logit", "stayers": stayers}
    long = bs.Model(
        "c =~ u1\nc ~ lag(c)", rows, ordered=["u1"], classes={"c": count}, time="t", cluster="id", **options
    )
    wide = bs.Model(chain(length, "p*"), rows, **waves(length, count) | options, invariant=True)
    assert long.identify().deficiency == wide.identify().deficiency


@pytest.mark.parametrize(("size", "items", "kinds"), list(product([2, 3, 4], [1, 2], [2, 3])))
def test_classes_of_clusters_need_enough_rows(size, items, kinds):
    names = [f"u{k + 1}" for k in range(items)]
    text, classes = f"level: 1\ncw =~ {' + '.join(names)}\nlevel: 2\ncw ~ cb", {"cw": 2, "cb": kinds}
    model = bs.Model(text, clustered(size), ordered=names, link="logit", classes=classes, cluster="id")
    table = model.record.table

    def cells_at(values):
        cells, kind = Cells(table, None, values), table.class_networks[0].by_name["cb"]
        in_kinds = (side_by_side([cells.of_row(names, {}, {"cb": k})] * size) for k in range(kinds))
        return sum(cells.chance(kind, {"cb": k}, {}) * of_kind for k, of_kind in enumerate(in_kinds))

    assert verdict(model) == flat_rows(table, cells_at)


@pytest.mark.parametrize(("size", "items"), [(2, 1), (3, 1), (4, 1), (2, 2), (2, 3)])
def test_random_log_odds_have_the_rank_of_their_clusters(size, items):
    names = [f"u{k + 1}" for k in range(items)]
    text = f"level: 1\n{' + '.join(names)} | t1\nlevel: 2\nclass ~~ class"
    model = bs.Model(text, clustered(size), link="logit", classes=2, cluster="id")
    table = model.record.table
    intercept, variance = table.find("class~1[1,2]"), table.find("class~~class[1,2]")

    def cells_at(values):
        total = 0
        for node, weight in zip(NODES, WEIGHTS, strict=True):
            moved = values.copy()
            moved[intercept] += node * values[variance]  # which stands for the SD
            total = total + weight * side_by_side([Cells(table, None, moved).of_row(names, {})] * size)
        return total

    assert verdict(model) == flat_rows(table, cells_at)


def test_a_path_between_the_waves_factors_is_seen_across_their_classes():
    text = "f1 =~ y1 + y2\nf2 =~ y3 + y4\nc1 =~ f1\nc2 =~ f2\nc2 ~ c1\nf2 ~ f1"
    found = bs.Model(text, classes={"c1": 2, "c2": 2}).identify()
    assert (found.deficiency, found.method) == (0, "exact")


def test_the_classes_are_one_more_indicator_of_a_factor_that_predicts_them():
    text = "a + b + c | t1\nf =~ {}y1 + y2\nclass ~ f"
    assert bs.Model(text.format(""), classes=2).identify().deficiency == 0
    unscaled = bs.Model(text.format("NA*"), classes=2).identify()
    assert [problem.cause for problem in unscaled.problems] == ["no scale"]
    assert "class~f[1]" in unscaled.unidentified
    assert unscaled.defined == {"share[1]": True, "share[2]": True}


def test_an_item_that_predicts_another_spends_a_cell():
    """Three items have 7 cells for 8 parameters. The fourth makes room."""
    deficiencies = [
        bs.Model(f"{items} | t1\nu2 ~ u1", clustered(1), classes=2, link="logit").identify().deficiency
        for items in ("u1 + u2 + u3", "u1 + u2 + u3 + u4")
    ]
    assert deficiencies == [1, 0]


def test_a_normal_variable_behind_the_answers_makes_the_rank_a_bound():
    text = f"{chain(4)}\ntrait =~ 1*u1 + 1*u2 + 1*u3 + 1*u4"
    found = bs.Model(text, clustered(1), **waves(4), invariant=True).identify()
    assert (found.deficiency, found.method) == (0, "upper bound")
    assert "rest on a normal variable" in " ".join(str(found).split())


def test_rules_prove_that_only_the_order_of_the_classes_is_open():
    one_item = bs.Model(chain(3), clustered(1), **waves(3), invariant=True).identify()
    assert (one_item.solutions, one_item.explain().rules) == ("labels", ["Counting rule", "Three-wave rule"])
    text = "c1 =~ u1 + u2 + u3\nc2 =~ u4 + u5 + u6\nc2 ~ c1"
    three_items = bs.Model(text, clustered(1), **waves(2) | {"ordered": True}).identify()
    assert (three_items.solutions, three_items.explain().rules) == ("labels", ["Counting rule", "Mixture rule"])
