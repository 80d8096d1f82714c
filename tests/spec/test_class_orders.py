"""Orders of the classes: which a model allows, and that these change neither its likelihood nor its default prior."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.spec.class_order import class_matching, in_orders, largest_first, with_classes_like
from bayessem.spec.description.values import completed
from bayessem.spec.priors.in_scipy import log_prior_density

N = 24
WAVES = "c1 =~ a1 + y1\nc2 =~ a2 + y2\nc3 =~ a3 + y3\n"
FACTORS = "c1 =~ f1\nc2 =~ f2\nf1 =~ y1 + l*v1\nf2 =~ y2 + l*v2\nc2 ~ c1\n"
THREE, TWO = {"c1": 3, "c2": 3, "c3": 3}, {"c1": 3, "c2": 3}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    items = {f"a{wave}": rng.permutation(np.arange(N) % 3) for wave in (1, 2, 3)}
    numbers = {name: rng.normal(1, 2, size=N) for name in ["x", "y1", "y2", "y3", "v1", "v2", "v3"]}
    return pd.DataFrame({**items, **numbers, "g": ["north", "south"] * (N // 2), "id": np.arange(N) // 4})


def record_of(text, rows, **options):
    return bs.Model(text, rows, ordered=[item for item in ("a1", "a2", "a3") if item in text], **options).record


def random_values(table, rng, draws=1):
    values = rng.normal(0, 0.8, (len(table.parameters), draws))
    for row, _ in table.of_kind("variances"):
        values[row] = rng.uniform(0.8, 1.5, draws)
    for row, _ in table.of_kind("covariances"):
        values[row] *= 0.1
    for in_item in table.threshold_rows.values():
        values[in_item] = np.sort(values[in_item], axis=0)
    return completed(table, values)


def random_orders(spec, rng):
    orders = {}
    for family in spec.class_families:
        order = np.arange(family.count)
        for classes in family.sets:
            order[classes] = np.roll(classes, 1) if rng.random() < 0.5 else rng.permutation(classes)
        orders |= family.orders(order)
    return orders


def random_model(rng):
    """Return a text and options, with a random choice of ties, products, groups, factor means and stayers."""

    def either(*choices):
        return choices[rng.integers(len(choices))]

    tied, groups, stayers = rng.random(3) < [0.5, 0.4, 0.25]
    counts = [either(2, 3)] * 3 if tied or stayers else rng.integers(2, 4, 3).tolist()
    measures = either("c# =~ a# + y#", "c# =~ y#", "c# =~ f#\nf# =~ y# + l*v#", "c# =~ y#\ny# ~ x")
    chains = ["c2 ~ c1\nc3 ~ c2", "c1 ~ x\nc2 ~ c1:x\nc3 ~ c2 + x", "c2 ~ c1\nc3 ~ c2 + c1", "c2 ~ c1\nc3 ~ c2:c1:x"]
    if len(set(counts)) == 1:
        chains += ["c2 ~ p*c1\nc3 ~ p*c2", "c2 ~ c1 + b*x\nc3 ~ c2 + b*x"]
    text = "\n".join([*(measures.replace("#", str(wave)) for wave in (1, 2, 3)), either(*chains)])
    options = {"classes": dict(zip(THREE, counts, strict=True)), "invariant": tied, "stayers": stayers}
    options["free_variances"] = either(False, True)
    if groups:
        options |= {"group": "g", "group_equal": either([], ["memberships"], ["loadings", "intercepts", "thresholds"])}
    return text, options


def log_prior(spec, values):
    return sum(
        log_prior_density(spec.priors[row].prior, spec.table.parameters[row].kind == "covariances", quantity)
        for row, quantity in spec.prior_quantities(values).items()
    )


def assert_orders_change_nothing(record, rng):
    """The priors of factor means are stated against the last class, as they are against the first group."""
    spec, values = record.spec, random_values(record.table, rng)
    other = in_orders(spec, values, random_orders(spec, rng))
    both = np.hstack([values, other])
    first, second = record.likelihood.totals(both)
    assert second == pytest.approx(first, rel=1e-9 if record.likelihood.is_exact else 1e-4)
    if not record.table.latents:
        assert log_prior(spec, other[:, 0]) == pytest.approx(log_prior(spec, values[:, 0]), abs=1e-3)
    np.testing.assert_allclose(with_classes_like(spec, other, values), values, atol=1e-9)
    np.testing.assert_allclose(in_orders(spec, other, class_matching(spec, other, values[:, 0])), values, atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_model_is_the_same_in_every_allowed_order(rows, seed):
    rng = np.random.default_rng(seed)
    text, options = random_model(rng)
    record = record_of(text, rows, **options)
    assert all(len(family.sets) == 1 for family in record.spec.class_families if family.measured)
    assert_orders_change_nothing(record, rng)


def test_a_class_variable_with_no_indicators_is_known_by_its_children(rows):
    record = record_of("c1 =~ y1\nc2 =~ y2\nc1 + c2 ~ c3", rows, classes=THREE)
    assert_orders_change_nothing(record, np.random.default_rng(1))


def test_random_log_odds_are_measured_from_the_new_last_class(rows):
    text = "level: 1\nclass =~ y1\nclass ~ x\nlevel: 2\nclass ~~ z"
    spec = record_of(text, rows.assign(z=rows["id"] % 4 * 1.0), classes=3, cluster="id").spec
    values, (family,) = random_values(spec.table, np.random.default_rng(1)), spec.class_families
    before, after = (
        {name: float(these[row, 0]) for name, row in spec.table.rows_by_name.items()}
        for these in (values, in_orders(spec, values, family.orders(np.array([2, 1, 0]))))
    )
    first, second, both = (
        before[f"{stem}"] for stem in ("class~~class[1,2]", "class~~class[2,2]", "class(1)~~class(2)[1,2]")
    )
    assert after["class~~class[1,2]"] == pytest.approx(first)
    assert after["class~~class[2,2]"] == pytest.approx(first + second - 2 * both)
    assert after["class(1)~~class(2)[1,2]"] == pytest.approx(first - both)
    assert after["class~~z[2,2]"] == pytest.approx(before["class~~z[2,2]"] - before["class~~z[1,2]"])
    assert after["class~x[2,1]"] == pytest.approx(before["class~x[2,1]"] - before["class~x[1,1]"])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (WAVES + "c2 ~ c1\nc3 ~ c2", {}, {"c1": 1, "c2": 1, "c3": 1}),
        (WAVES + "c2 ~ p*c1\nc3 ~ p*c2", {}, {"c1 c2 c3": 1}),
        ("c1 =~ u*y1 + a1\nc2 =~ u*y2\nc3 =~ y3", {}, {"c1 c2": 1, "c3": 1}),
        (WAVES + "c2 ~ c1\nc3 ~ c2", {"stayers": True}, {"mover": 2, "c1 c2 c3": 1}),
        (WAVES + "c2 ~ c1\nc3 ~ c2", {"invariant": True, "group": "g"}, {"c1 c2 c3": 1}),
        (WAVES + "c2 ~ c(0, NA)*c1(1)", {}, {"c1": 2, "c2": 2, "c3": 1}),
        (WAVES + "y1 ~ c(0, NA, NA)*1", {"invariant": True}, {"c1 c2 c3": 2}),
    ],
)
def test_what_joins_variables_and_what_tells_classes_apart(rows, text, options, expected):
    families = record_of(text, rows, classes=THREE, **options).spec.class_families
    assert {" ".join(member.variable for member in f.members): len(f.sets) for f in families} == expected


def test_waves_and_groups_with_like_indicators_get_like_numbers_and_others_go_by_size(rows):
    text = "c1 =~ y1\nc2 =~ y2\nc3 =~ y3 + v3\nc2 ~ c1\nc3 ~ c2"
    spec = record_of(text, rows, classes=THREE, group="g").spec
    table, values = spec.table, random_values(spec.table, rng := np.random.default_rng(3))

    def rows_of(stem, group):
        return [table.rows_by_name[f"{stem}[{group},{k}]"] for k in (1, 2, 3)]

    like = [rows_of(stem, group) for stem in ("y1~1", "y2~1") for group in table.groups]
    for line in like:
        values[line, 0] = rng.permutation([-3, 0, 3])
    ordered = largest_first(spec, values)
    assert (ordered[like] == ordered[like[0]]).all()
    for variable in ("c1", "c3"):
        shares = [table.on_arrays(table.expression(f"share({variable})[north,{k}]"), ordered)[0] for k in (1, 2, 3)]
        assert shares == sorted(shares, reverse=True)
