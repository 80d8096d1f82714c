"""Any text gives a model or a BayesSEMError. Run this file with a number to try that many seeds."""

import random
import re
import sys
import warnings
from contextlib import suppress

import pytest
from helpers import CASES, read_json

import bayessem as bs

PIECES = (
    *("=~", "~~", ":=", "==", *"~<>|+-*/^()[],;:?`\"'#.\\%\0\ufeffé∼"),
    *(
        "\n",
        " ",
        "\r",
        "\t",
        "0",
        "1",
        "-1",
        "0.5",
        "1e308",
        "1e-320",
        "1e999",
        "99999999999999999999",
        "NA",
        "t1",
        "t9",
    ),
    *(
        "a",
        "b",
        "f",
        "x1",
        "x2",
        "x1:x2",
        "c(",
        "f(",
        "lvm(",
        "start(",
        "label(",
        "equal(",
        'prior("',
        "lower(",
        "upper(",
    ),
    *("sqrt(", "log(", "exp(", "pnorm(", "group:", "level:", "normal(", "lkj(", "gamma(", "[sd]", "[prec]", "T[0,]"),
    *("(" * 60, "-" * 60, "^2" * 60, "9^9^9^9", "0/0", "[0:1]", "~ 1", "~ 0*1"),
)
PRIORS = [
    "normal(0, 1)",
    "gamma(1, 0.5)[sd]",
    "student_t(3, 0, 2) T[0,]",
    "lkj(2)",
    "beta(2, 3)",
    "uniform(-1, 2)[var]",
]
EXPRESSIONS = ["a*b", "sqrt(a^2 + b^2) / (1 - a)", "exp(log(a) - 2*`f=~x2`)", "pnorm(-abs(b))^0.5"]
KINDS = ["loadings", "sds", "correlations", "intercepts", "a", "x1~~x1"]
BASE = "f =~ x1 + a*x2 + b*x3; x1 ~~ x2"


def mutated(rng, text):
    parts = re.findall(r"\w+(?:\.\d+)?|~~|=~|:=|\s+|.", text)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        place = rng.randrange(len(parts) + 1)
        parts[place : place + rng.randint(0, 2)] = rng.choices(
            rng.choice([PIECES, parts or PIECES]), k=rng.randint(0, 2)
        )
    return "".join(parts)


def lavaan_text(rng):
    case = rng.choice([case for case in CASES.values() if len(case["syntax"]) < 250])
    text = mutated(rng, case["syntax"])
    return text, lambda: repr(bs.Model(text, **(case.get("options") or {})))


def lava_text(rng, cases=read_json("lava.json")):  # noqa: B008
    case = rng.choice(cases)
    text = mutated(rng, case["text"])
    return text, lambda: repr(bs.Model.from_lava(text, latent=case["latent"]))


def prior_text(rng):
    priors = {rng.choice(KINDS): mutated(rng, rng.choice(PRIORS))}
    return priors, lambda: repr(bs.Model(BASE, priors=priors))


def expression_text(rng):
    text, tail = mutated(rng, rng.choice(EXPRESSIONS)), rng.choice(["d := {}", "{} > 0", "b == {}", None])
    if tail is None:
        return text, lambda: bs.Model(BASE).identify().is_identified(text)
    return tail.format(text), lambda: bs.Model(f"{BASE}\n{tail.format(text)}").identify().defined


MAKERS = [lavaan_text, lava_text, prior_text, expression_text]


def accepted(make, seeds):
    count = 0
    for seed in seeds:
        text, attempt = make(random.Random(seed))
        try:
            with suppress(bs.BayesSEMError), warnings.catch_warnings(action="error"):
                attempt()
                count += 1
        except Exception as error:
            error.add_note(f"seed {seed}: {text!r}")
            raise
    return count


@pytest.mark.parametrize("make", MAKERS)
def test_any_text_gives_a_model_or_our_error(make):
    assert 20 < accepted(make, range(600)) < 500


if __name__ == "__main__":
    for maker in MAKERS:
        print(maker.__name__, accepted(maker, range(int(sys.argv[1]))), "accepted")
