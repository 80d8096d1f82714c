import random

import numpy as np
import pytest
from helpers import ABILITIES, build, read_json
from random_models import factor_model, path_model
from teaching import random_models, reference_models

import bayessem as bs
from bayessem.identification.alternatives import alternatives_to, may_have_alternatives
from bayessem.spec.description.values import generic_values

GROWTH = "i =~ 1*t1 + 1*t2 + 1*t3; s =~ 0*t1 + 1*t2 + 2*t3"
DOUBLE = "f =~ 1*a1 + 1*a2; g =~ 1*b1 + 1*b2; g ~ f; a1 ~~ b1; a2 ~~ b2"
TRAITS = "; ".join(f"{t} =~ {t}1 + {t}2 + {t}3" for t in "ABC")
METHODS = [f"M{m} =~ A{m} + B{m} + C{m}; M{m} ~~ 0*A + 0*B + 0*C" for m in "123"]
SIMPLEX = "; ".join([*(f"t{k} =~ y{k}; y{k} ~~ v*y{k}" for k in "123"), "t2 ~ t1; t3 ~ t2"])
RI_CLPM = "; ".join(
    [
        *(f"R{v} =~ 1*{v}1 + 1*{v}2 + 1*{v}3; R{v} ~~ 0*wx1 + 0*wy1" for v in "xy"),
        *(f"w{v}{k} =~ 1*{v}{k}; {v}{k} ~~ 0*{v}{k}" for v in "xy" for k in "123"),
        "wx2 + wy2 ~ wx1 + wy1; wx3 + wy3 ~ wx2 + wy2; wx2 ~~ wy2",
    ]
)


@pytest.mark.parametrize(
    ("text", "options", "rule", "verdict"),
    [
        (ABILITIES, {}, "Three-indicator rule", True),
        ("f =~ a + b; g =~ c + d", {"std_lv": True}, "Two-indicator rule", True),
        (DOUBLE, {}, "Double measurement rule", True),
        ("f =~ a; y ~ f; a ~~ 0.2*a", {}, "Single-indicator rule", True),
        (f"{ABILITIES}\nvisual =~ x9 + x10\nx10 ~~ x1\nspeed =~ x11", {}, "Extra variables rule", True),
        (f"{ABILITIES}\ng =~ visual + textual + speed", {}, "Three-indicator rule", True),
        ("f =~ a + c + d + e; g =~ b + c + d + e", {}, "Cross-loading rule", True),
        ('efa("e")*f + efa("e")*g =~ a + b + c + d + e', {}, "Cross-loading rule", True),
        (f"{ABILITIES}\ng =~ x1+x2+x3+x4+x5+x6+x7+x8+x9", {"orthogonal": True}, "Bifactor rule", True),
        ("; ".join([TRAITS, *METHODS[1:]]), {}, "Trait-method rule", True),
        ("; ".join([TRAITS, *METHODS, "M1 ~~ 0*M2 + 0*M3; M2 ~~ 0*M3"]), {}, "Trait-method rule", True),
        (SIMPLEX, {}, "Simplex rule", True),
        (RI_CLPM, {}, "Random intercept rule", True),
        (GROWTH, {"growth": True}, "Known loadings rule", True),
        (ABILITIES, {"group": "g", "group_equal": ["loadings", "intercepts"], "std_lv": True}, "Scale rule", True),
        (ABILITIES, {"effect_coding": True}, "Scale rule", True),
        ("y1 + y2 ~ x1 + x2", {}, "Regression rule", True),
        ("m ~ x; y ~ m + x", {}, "Acyclic rule", True),
        ("b ~ a; c ~ b; d ~ c + a; e ~ d + c; b ~~ d + e; a ~~ c + e", {}, "Bow-free rule", True),
        ("y1 ~ y2 + x1; y2 ~ y1 + x2; y1 ~~ y2", {}, "Rank condition", True),
        ("y1 ~ y2 + x1 + x2; y2 ~ y1; y1 ~~ y2", {}, "Order condition", False),
        (
            "y1 ~ y2 + y3; y2 ~ x1; y3 ~ y2; y4 ~ x2; y1 ~~ y2 + y3 + y4; y2 ~~ y3 + y4; y3 ~~ y4",
            {},
            "Rank condition",
            False,
        ),
        ("eta =~ Y + E", {}, "Counting rule", False),
        ("f =~ NA*a + b + c + d + e", {}, "Scale rule", False),
        ("f =~ a + b + c; y ~ f; f ~ 1; y ~ 0*1; z ~ 0*1; g =~ u + v + w; g ~ 1; z ~~ z", {}, "Intercept rule", False),
        ("f =~ a + b; g =~ c + d + e + h; f ~~ 0*g", {}, "Counting rule", None),
        ("f =~ a + b + c", {"ordered": True}, "Counting rule", None),
    ],
)
def test_the_argument_names_its_rule(text, options, rule, verdict):
    explanation = bs.Model(text, **options).identify().explain()
    assert rule in explanation.rules
    assert explanation.verdict is verdict
    assert all(step.source for stage in explanation.stages for step in stage.steps if step.rule)
    assert ("rests on the exact rank" in " ".join(repr(explanation).split())) == (verdict is None)


@pytest.mark.parametrize("case", read_json("graphs.json"), ids=lambda case: case["name"])
def test_published_graphs(case):
    found = bs.Model(case["syntax"], **case["options"]).identify()
    assert found.explain().verdict is case.get("explain_verdict")
    assert found.solutions == case.get("solutions", "sign")
    assert "too few" not in repr(found.explain())


def mixed_graph(rng, factors=0):
    """Nearly as many links as moments, with many bows, where only half-treks can help."""
    names = [f"v{k}" for k in range(rng.randint(4, 6) + factors)]
    pairs = [(a, b) for a in names for b in names if a < b]
    lines = [
        f"{b} ~ {a}" if rng.random() < 0.93 else f"{a} ~ {b}" for a, b in pairs if rng.random() < 0.5 - factors / 8
    ]
    lines += [f"{a} ~~ {'' if rng.random() < 0.35 * (not factors) else '0*'}{b}" for a, b in pairs]
    lines += [f"h{k} =~ " + " + ".join(rng.sample(names, rng.randint(3, len(names)))) for k in range(factors)]
    return "\n".join(lines)


@pytest.mark.slow
def test_half_treks_settle_most_graphs_and_leave_no_second_solution():
    rng, verdicts, rules = random.Random(5), [], set()
    for factors in [0, 0, 1, 2] * 150:
        model = bs.Model(mixed_graph(rng, factors), orthogonal=True)
        found = model.identify()
        explanation = found.explain()
        assert explanation.verdict in (None, found.identified), model.syntax
        verdicts += [explanation.verdict] * (not factors)
        own = {(step.rule, step.holds) for stage in explanation.stages for step in stage.steps}
        if explanation.verdict and any("half-trek" in str(rule).lower() for rule, _ in own) and rng.random() < 0.3:
            record = model.record
            first = np.array(generic_values(record.table))
            for other in alternatives_to(record.spec, record.draft.null_space.moments, first):
                assert other == pytest.approx(first, abs=1e-2), model.syntax
        rules |= own
    assert verdicts.count(None) < 0.1 * len(verdicts)
    names = "Half-trek criterion", "Ancestral half-trek criterion", "Latent-factor half-trek criterion"
    assert {(names[0], False), *((name, True) for name in names)} <= rules


@pytest.mark.slow
def test_no_rule_contradicts_the_exact_rank():
    rng, models = random.Random(4), [*random_models(4, 300), *reference_models()]
    for make in [path_model, factor_model] * 250:
        try:
            models.append(bs.Model(make(rng), std_lv=rng.random() < 0.3))
        except bs.BayesSEMError:
            continue
    verdicts, failures = [], set()
    for model in models:
        found = model.identify()
        explanation = found.explain()
        assert explanation.verdict in (None, found.identified), model.syntax
        verdicts.append(explanation.verdict)
        failures |= {step.rule for stage in explanation.stages for step in stage.steps if step.holds is False}
    assert verdicts.count(True) > 200 and verdicts.count(False) > 100
    assert {"Counting rule", "Scale rule", "Order condition"} <= failures


def test_no_rule_contradicts_the_reference_verdicts():
    for case in read_json("identification.json"):
        assert build(case).identify().explain().verdict in (None, case["deficiency"] == 0), case["name"]


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_items_of_a_proven_factor_need_no_search_for_a_second_solution(link):
    null_space = bs.Model("f =~ a + b + c", ordered=dict.fromkeys("abc", (0, 1)), link=link).record.draft.null_space
    assert not may_have_alternatives(null_space.table, null_space.moments, has_ridge=False)
