"""What a multilevel text means: its table, and the equations that the traversal reads from it."""

import numpy as np
import pytest

import bayessem as bs
from bayessem.spec.building.build import build_table
from bayessem.spec.building.design import design_without_data
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Node
from bayessem.spec.description.values import values_by_row
from bayessem.spec.traversal.recursion import Recursion
from bayessem.syntax.lavaan import parse

FACTOR = "f =~ a + b + c"


def table_of(*levels, means=None, **options):
    statements = parse("\n".join(f"level: {number}\n{text}" for number, text in enumerate(levels, 1)))
    clusters = {"cluster": "school", "subcluster": "room" if len(levels) == 3 else None}
    options = Options(**clusters, **options)
    return build_table(statements, options, design_without_data(statements, options)[0], means=means or {})


def free(table):
    return {table.parameters[row].name for row in table.independent}


def steps_of(table, block, given, parts, above):
    """Return each variable's distribution where the block's variables have the values `parts`."""
    steps = {}

    def settle(step):
        steps[step.name] = step
        scale = 1.0 if step.log_sd is None else np.exp(step.log_sd)
        return parts[step.name], (parts[step.name] - step.mean) / scale - step.shared

    recursion = Recursion(table, block)
    assert set(recursion.from_above) == set(above)
    values = values_by_row(
        table, given, {row: float(table.parameters[row].kind == "variances") for row in table.independent}
    )
    recursion.run(values, {name: parts[name] for name in table.blocks[block].covariates}, 1.0, settle, above)
    return steps


@pytest.mark.parametrize(("predictor", "multiplied"), [("x", 2.0), ("whole(x)", 2.0 + 5.0)])
def test_a_slope_multiplies_the_within_part_unless_the_whole_is_asked_for(predictor, multiplied):
    table = table_of(f'y ~ rv("s")*{predictor}', "y ~ x")
    steps = steps_of(table, 0, {}, {"x": 2.0, "y": 0.0}, {"x": 5.0, "y": 7.0, "s": 0.3})
    assert steps["y"].mean == pytest.approx(0.3 * multiplied)
    assert steps["y"].above == 7.0


def test_the_whole_of_a_predictor_of_one_level_is_that_predictor():
    plain, whole = (table_of(f'y ~ rv("s")*{predictor}', "y ~~ y") for predictor in ("x", "whole(x)"))
    assert [(p.name, p.fixed, p.whole) for p in whole.parameters] == [
        (p.name, p.fixed, False) for p in plain.parameters
    ]


def test_a_slope_of_level_2_varies_at_level_3_where_its_outcome_gets_an_intercept():
    table = table_of('y ~ rv("s")*x', 's ~ rv("r")*w', "y ~~ y")
    assert {"r~1[3]", "r~~r[3]", "s~1[3]", "s~~s[3]"} <= free(table)
    assert table.find("s~~r[3]") in table.independent
    assert table.find("r~~r[2]") is None
    steps = steps_of(table, 1, {}, {"w": 2.0, "s": 0.0, "y": 0.0}, {"r": 0.25, "s": 1.0, "y": 0.0})
    assert steps["s"].mean == pytest.approx(0.5)


def test_a_random_variance_is_the_log_of_the_residual_variance():
    table = table_of('y ~ x; y ~~ rv("v")*y; sd(y) ~ x', "y + v ~ w")
    assert {"v~1[2]", "v~~v[2]", "v~w[2]"} <= free(table)
    assert table.find("y~~v[2]") in table.independent
    step = steps_of(table, 0, {"sd(y)~x[1]": 0.2}, {"x": 3.0, "y": 0.0}, {"y": 0.0, "v": 0.7})["y"]
    assert step.variance * np.exp(2 * step.log_sd) == pytest.approx(np.exp(0.7 + 2 * 0.2 * 3))


def test_residuals_keep_their_correlation_and_covary_as_stated_at_the_mean_log_variances():
    table = table_of('x ~~ rv("u")*x + y; y ~~ rv("v")*y', "v ~ w", means={"w": 10.0})
    assert not table_of('x ~~ y; y ~~ rv("v")*y', "v ~ w", means={"w": 2000.0}).inequalities
    given = {"u~1[2]": 0.4, "v~1[2]": -2.0, "v~w[2]": 0.3, "x~~y[1]": 0.9}
    for u, v in [(0.4, 1.0), (-1.0, 2.5)]:
        steps = steps_of(table, 0, given, {"x": 1.0, "y": 0.0}, {"x": 0.0, "y": 0.0, "u": u, "v": v})
        first, second = steps.values()
        parts = {"x": 1.0, "y": 0.0}
        variance = first.variance * np.exp(2 * first.log_sd)
        slope = np.exp(second.log_sd) * second.shared / parts[first.name]
        other = second.variance * np.exp(2 * second.log_sd) + slope**2 * variance
        assert (variance, other) == pytest.approx((np.exp(u), np.exp(v)))
        assert slope * variance / np.exp((u + v) / 2) == pytest.approx(0.9 / np.exp((0.4 + 1.0) / 2))


@pytest.mark.parametrize(
    ("within", "options"),
    [(f'{FACTOR}; f ~~ rv("v")*f', {"std_lv": True}), ('a ~ x; a ~~ rv("v")*a', {"ordered": {"a": (1, 2, 3)}})],
)
def test_a_random_variance_that_sets_a_scale_has_the_mean_0(within, options):
    table = table_of(within, "a ~~ a", **options)
    assert table.constants[table.find("v~1[2]")] == 0


def test_an_outcome_has_its_family_and_thresholds_at_its_lowest_level():
    table = table_of("y ~ x", "u ~ y", "u ~~ u", ordered={"u": (1, 2, 3)})
    assert [p.name for _, p in table.of_kind("thresholds")] == ["u|t1[2]", "u|t2[2]"]
    assert table.outcome_at(Node(1, "u")).family == "probit"
    assert table.outcome_at(Node(2, "u")) is None
    assert table.constants[table.find("u~~u[2]")] == 1
    assert "u~~u[3]" in free(table)


def test_a_product_of_observed_variables_is_that_of_their_values():
    table = table_of(f"{FACTOR}; y ~ x:z + f:x", "y ~ x")
    parts = dict.fromkeys("abcy", 0.0) | {"f": 0.5, "x": 2.0, "z": 3.0}
    for term, product in [("x:z", (2.0 + 5.0) * 3.0), ("f:x", 0.5 * 2.0)]:
        assert steps_of(table, 0, {f"y~{term}[1]": 1.0}, parts, {"x": 5.0, "y": 0.0})["y"].mean == product


def test_blocks_know_their_coordinates():
    table = table_of("y ~ x", "y ~~ y", "y ~~ y", group="g", group_labels=("a", "b"))
    assert [block.unit.name for block in table.blocks[3:]] == ["row", "room", "school"]
    assert (table.lowest_blocks, table.blocks_above(3), table.block_at(1, 2)) == ((0, 3), (4, 5), 4)
    assert (table.blocks_above(2), table.block_below(3), table.block_below(2)) == ((), None, 1)
    classes = bs.Model("x ~ 1", classes=2).record.table
    assert [(block.group, block.latent_class) for block in classes.blocks] == [(None, 1), (None, 2)]
    assert (classes.group_of(1), classes.as_groups.group_of(1)) == (0, 1)


@pytest.mark.parametrize(
    ("levels", "words"),
    [
        (("y ~ x", 'y ~ rv("s")*w'), "top level"),
        (('y ~~ rv("c")*x', "y ~~ y"), "share a factor"),
        (('y ~ rv("s")*x; y ~~ rv("s")*y', "y ~~ y"), "already names a random slope"),
        (("y ~ s", 'y ~ rv("s")*w', "y ~~ y"), "latent variable of level 3"),
        (('y ~~ rv("v")*2*y', "y ~~ y"), r"v ~ 2\*1"),
        ((f'{FACTOR}; y ~ rv("s")*whole(f)', "y ~~ y"), "whole.*latent"),
        (('f =~ a + rv("s")*whole(b)', "a ~~ b"), "predictor of a regression"),
    ],
)
def test_a_misplaced_rv_is_refused(levels, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        table_of(*levels)
