"""Small mixtures, one for each route through the kernel and each awkward pair."""

from helpers import with_missing

import bayessem as bs

GROWTH = "i =~ 1*y1 + 1*y2 + 1*y3\ns =~ 0*y1 + 1*y2 + 2*y3"
ITEMS = {f"{item}|t1[{k}]": value for item in "abcd" for k, value in ((1, -1.5), (2, 1.5))}
# The text, the options, the true values, and the columns that lose values.
MIXTURES = {
    "latent_classes": ("a + b + c + d | t1\nd | t2\nclass ~ z", {"link": "logit"}, ITEMS | {"d|t2[2]": 2.5}, ["a"]),
    "items_and_numbers": ("a + b + c + d | t1\ny ~ c(u, v)*x", {}, ITEMS | {"u": 2.0}, []),
    "growth_mixture": (f"{GROWTH}\nclass ~ z", {"growth": True}, {"i~1[1]": 5.0, "class~z[1]": 1.0}, []),
    "incomplete_profiles": ("y1 + y2 ~ 1\ny1 ~~ c(NA, NA)*y1 + y2", {}, {"y1~1[1]": 5.0}, ["y1", "y2"]),
    "classes_of_counts": (
        "k + z + w ~ 1",
        {"family": {"k": "negative_binomial", "z": "zero_inflated_poisson", "w": "nominal"}},
        {"k~1[1]": 3.0, "z~1[1]": 2.0, "k~~k[1]": 0.2},
        ["z"],
    ),
    "factor_mixture": ("f =~ y1 + y2 + a\na | t1", {}, {"f~1[1]": 5.0, "a|t1[1]": 2.0}, ["y1"]),
}


def mixture_model(name, n):
    text, options, values, incomplete = MIXTURES[name]
    rows = bs.Model(text, classes=2, **options).simulate(n, values, seed=1)
    return bs.Model(text, with_missing(rows, incomplete) if incomplete else rows, classes=2, **options)
