"""Why a model with latent classes is not identified, how to mend it, and what its data do say."""

import numpy as np
import pytest
from class_ranks import chain, clustered, waves

import bayessem as bs
from bayessem.posterior.identification.ridges import Ridge
from bayessem.spec.description.values import values_by_row

ROWS = clustered(1)
GAPPY = ROWS.assign(u1=ROWS["u1"].mask(ROWS.index % 2 == 0), u3=ROWS["u3"].mask(ROWS.index % 2 == 1))
LONG = {"ordered": ["u1"], "classes": {"c": 2}, "time": "t", "cluster": "id"}
STAYERS = {"ordered": True, "classes": {"c1": 2, "c2": 2}, "stayers": True}
KINDS = {"ordered": ["u1", "u2"], "classes": {"cw": 2, "cb": 2}, "cluster": "id"}
TRAIT = f"{chain(3)}\ntrait =~ 1*u1 + 1*u2 + 1*u3"
# The text, rows and options, then the cause, and words of the first repairs and of the first redesigns.
MODELS = {
    "four waves": (
        chain(4),
        ROWS,
        waves(4),
        "errors or change",
        ["tie the measurement", "stationary"],
        ["binary item"],
    ),
    "two waves": (chain(2), ROWS, waves(2) | {"invariant": True}, "errors or change", [], ["item", "one more wave"]),
    "two groups": ("u1 + u2 | t1", ROWS, {"classes": 2, "group": "group"}, "free in each group", ["across groups"], []),
    "two tests": ("u1 + u2 | t1", ROWS, {"classes": 2}, "too many classes", [], ["item", "covariate", "population"]),
    "stayers": ("c1 =~ u1 + u2 + u3\nc2 =~ u4 + u5 + u6\nc2 ~ c1", ROWS, STAYERS, "stayers or chance", [], ["wave"]),
    "trait": (TRAIT, ROWS, waves(3) | {"invariant": True}, "trait or staying", ["stationary"], []),
    "gaps": (chain(3), GAPPY, waves(3) | {"invariant": True}, "classes never observed together", [], ["together"]),
    "short series": ("c =~ u1\nc ~ lag(c)", clustered(2), LONG, "short chains", [], ["3 or more occasions"]),
    "pairs": ("level: 1\ncw =~ u1 + u2\nlevel: 2\ncw ~ cb", clustered(2), KINDS, "few cases per cluster", [], ["3 or"]),
}
SLOW = "trait", "stayers", "gaps", "pairs", "two waves", "short series"


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in SLOW else ()) for name in MODELS]
)
def test_the_cause_and_the_repairs_are_a_teachers(name):
    text, rows, options, cause, repairs, redesigns = MODELS[name]
    found = bs.Model(text, rows, **options).identify()
    assert [problem.cause for problem in found.problems] == [cause]
    for wanted, offered in ((repairs, found.repairs), (redesigns, found.redesigns)):
        assert all(words in offered[place].description for place, words in enumerate(wanted))
    assert all(bs.Model(repair.syntax, rows, **options).identify().identified for repair in found.repairs)
    new_rows = clustered(3 if "cluster" in options else 1)
    new_rows = new_rows.assign(**{f"new{k}": new_rows[f"u{6 + k}"] for k in range(1, 7)})
    for redesign in found.redesigns:
        rows = new_rows.assign(new1=new_rows["x"]) if "covariate" in redesign.description else new_rows
        assert bs.Model(redesign.syntax, rows, **options | redesign.options).identify().identified


def test_only_the_ends_of_a_chain_are_open():
    found = bs.Model(chain(4), ROWS, **waves(4)).identify()
    assert found.counts.passes
    assert "first and last waves' errors of measurement cannot be told from change" in found.problems[0].explanation
    identified = {name.partition("[")[0] for name, is_identified in found.defined.items() if is_identified}
    assert identified == {"share(c2)", "transition(c2, c3)", "share(c3)"}
    assert "share(c1), transition(c1, c2), transition(c3, c4) and share(c4)." in " ".join(str(found).split())


def test_a_problem_names_no_class_that_a_variable_lacks():
    found = bs.Model("c1 =~ u1 + u2\nc2 =~ u3\nc2 ~ c1", ROWS, ordered=True, classes={"c1": 3, "c2": 2}).identify()
    assert {"u3|t1[2]", "u3|t1[3]"}.intersection(found.problems[0].parameters) == {"u3|t1[2]"}


def test_fewer_classes_change_the_options_alone():
    text, options = "c1 =~ u1 + u2 + u3\nc2 =~ u4 + u5\nc2 ~ c1", {"ordered": True, "classes": {"c1": 2, "c2": 3}}
    found = bs.Model(text, ROWS, **options).identify()
    assert (found.fewer_classes.syntax, found.fewer_classes.options) == (text, {"classes": {"c1": 2, "c2": 2}})
    assert not any(repair.options for repair in found.repairs)
    assert bs.Model("f =~ y1 + y2").identify().fewer_classes is None


@pytest.mark.parametrize(
    ("text", "options", "names"),
    [
        (f"{chain(2)}\nc2 ~ c1:x", waves(2, 3), ["c2~c1(2):x[1]", "c2~x[2]", "c2~c1(1)[2]", "c2~1[1]", "u2|t1[3]"]),
        (chain(2), waves(2, 3) | {"group": "group"}, ["c2~c1(1)[1,2]", "u1|t1[0,3]"]),
        (chain(2), waves(2) | {"classes": {"c1": 3, "c2": 2}}, ["u2|t1[2]", "c2~c1(2)[1]"]),
        ("c =~ u1\nc ~ lag(c):x", LONG, ["c~lag(c)(1):x[1]", "first(c)~1[1]", "c~x[1]"]),
    ],
)
def test_a_draft_fixes_just_the_parameter_that_it_is_asked_to(text, options, names):
    draft = bs.Model(text, clustered(3), **options).record.draft
    for name in names:
        table = draft.fixed([name], 0.25).table
        assert table.constants[table.find(name)] == 0.25
        assert len(table.independent) == len(draft.table.independent) - 1


@pytest.mark.parametrize("predictor", ["", "\nc2 ~ x"])
def test_the_bounds_of_the_last_wave_have_a_closed_form(predictor):
    """The data give each earlier class's chance m_j of a 0. The last wave's own may be any beyond these."""
    record = bs.Model(chain(4) + predictor, ROWS, **waves(4)).record
    truth = {f"u{wave}|t1[{k}]": cut for wave in range(1, 5) for k, cut in ((1, 2.0), (2, -1.5))}
    truth |= {"c1~1[1]": 0.3, "c2~x[1]": 1.0} if predictor else {"c1~1[1]": 0.3}
    truth |= {name: value for k in (2, 3, 4) for name, value in ((f"c{k}~1[1]", -1.0), (f"c{k}~c{k - 1}(1)[1]", 2.5))}
    table, values = record.table, np.array(values_by_row(record.table, truth))
    own = 1 / (1 + np.exp([-2.0, 1.5]))
    stay = 1 / (1 + np.exp([-1.5, 1.0]))
    high, low = stay * own[0] + (1 - stay) * own[1]
    earlier = table.on_arrays(table.expression("share(c3)[1]"), values)
    overall = earlier * high + (1 - earlier) * low
    quantities = [table.expression(name) for name in ("share(c4)[1]", "transition(c3, c4)[1,1]")]
    ends, _ = Ridge(record.spec, record.draft.null_space, quantities, values, []).ends(values[:, None])
    expected = [[(overall - low) / (1 - low), overall / high], [(high - low) / (1 - low), 1]]
    np.testing.assert_allclose(ends[0], expected, atol=2e-3)
