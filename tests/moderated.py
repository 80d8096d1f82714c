"""Made-up data with products, moderated SDs and individual times, and small models of each kind for them."""

from functools import cache

import numpy as np
import pandas as pd
from helpers import with_missing

import bayessem as bs


@cache
def rows(n=400):
    rng = np.random.default_rng(0)
    a, first, second, third, level, slope = rng.normal(size=(6, n))
    f = 0.3 * a + first * np.exp(0.2 * a)
    g = 0.3 * f + second
    h = 0.4 * f + 0.3 * g + 0.3 * f * g + 0.7 * third
    columns = {"a": a, "b": rng.integers(2, size=n), "y": 0.3 * f + 0.5 * f * f + 0.6 * rng.normal(size=n)}
    for name, factor in {"f": f, "g": g, "h": h}.items():
        columns |= {f"{name}{k}": factor + 0.6 * rng.normal(size=n) for k in (1, 2, 3)}
        columns |= {f"o{name}{k}": np.digitize(factor + rng.normal(size=n), [-0.6, 0.6]) for k in (1, 2, 3)}
    for k in range(3):
        columns[f"t{k}"] = k + 0.3 * k * rng.normal(size=n)
        columns[f"v{k}"] = level + (1 + 0.5 * slope) * columns[f"t{k}"] + 0.7 * rng.normal(size=n)
    return pd.DataFrame(
        columns | {"floored": columns["f3"].clip(-1), "count": rng.poisson(np.exp(0.5 + 0.3 * f + 0.2 * f * a))}
    )


def factors(names, prefix=""):
    return "".join(f"{name} =~ " + " + ".join(f"{prefix}{name}{k}" for k in (1, 2, 3)) + "\n" for name in names)


INTERACTION = factors("fgh") + "h ~ f + g + f:g\n"
GROWTH = 'i =~ 1*v0 + 1*v1 + 1*v2\ns =~ column("t0")*v0 + column("t1")*v1 + column("t2")*v2\n'
ITEMS = ["of1", "of2", "of3"]
# The text, the columns with missing values, and the options.
MODERATED_MODELS = {
    "latent_interaction": ("f =~ f1 + f2\ng =~ g1 + g2\nh1 ~ f + g + f:g\nf1 ~~ h1", ["f1", "g2"], {}),
    "latent_square": (factors("f") + "y ~ f + f:f", ["f2", "y"], {"std_lv": True, "group": "b"}),
    "moderated_item": (factors("f") + "f + sd(f) + sd(f3) ~ a\nf3 ~ a + f:a\nf2 ~~ f3", ["f1", "f3"], {}),
    "individual_times": (GROWTH + "sd(s) ~ b", ["v1", "t2"], {"growth": True}),
    "missing_part": ("f1 ~ a\ny ~ f1 + g1 + f1:g1", ["f1", "g1"], {}),
    "latent_spread": (factors("f") + "g =~ g1\nh1 ~ f + f:g\nsd(h1) ~ f", ["g1"], {}),
    "moderated_loop": ("f1 ~ g1 + a + a:b\ng1 ~ f1 + h1\ny ~ g1\nsd(y) ~ a", ["f1"], {}),
    "moderated_ordinal": (
        "f =~ f1 + of1 + of2\nf + sd(of2) ~ a\nof1 ~ f:a",
        ["of1"],
        {"ordered": ITEMS, "link": {"of2": "logit"}},
    ),
    "moderated_families": (  # without f1, f2's residual collapses, and its degrees of freedom have no effect
        "f =~ f2 + f1 + count + floored\ncount ~ f:a\nsd(f2) + sd(floored) ~ b",
        ["count"],
        {"family": {"count": "zero_inflated_poisson", "f2": "student_t"}, "censored": {"floored": (-1, None)}},
    ),
    "sampled_interaction": ("f =~ f1 + of1 + of2\ng =~ g1 + og1\ny ~ f:g", [], {"ordered": ["of1", "of2", "og1"]}),
}


def moderated_model(name, n=400):
    text, incomplete, options = MODERATED_MODELS[name]
    return bs.Model(text, with_missing(rows().head(n), incomplete), **options)
