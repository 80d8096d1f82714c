"""Seeded random model texts, for the property tests and for `references/tables.R`."""

import random

COLUMNS = [f"x{k}" for k in range(1, 10)]


def random_text(rng: random.Random, loops: bool = False) -> str:
    names = rng.sample(COLUMNS, 9)
    latents = [f"f{k}" for k in range(1, rng.randint(0, 3) + 1)]

    def term(name: str) -> str:
        return rng.choice([""] * 9 + ["NA*", "0.5*", "a*", "b*", "start(0.8)*"]) + name

    lines, used = [], 0
    for latent in latents:
        own = names[used : used + rng.randint(1, 3)]
        used += len(own)
        extra = [name for name in names[:used] if name not in own and rng.random() < 0.12]
        lines.append(f"{latent} =~ {' + '.join(map(term, own + extra))}")
    if len(latents) > 1 and rng.random() < 0.25:
        lines.append(f"g =~ {' + '.join(map(term, latents))}")
    order = latents + names[used : used + rng.randint(0 if latents else 2, 4)] + names[: min(used, rng.randint(0, 1))]
    rng.shuffle(order)
    for place, name in enumerate(order):
        causes = [
            other
            for k, other in enumerate(order)
            if k != place and rng.random() < (0.45 if k < place else 0.15 * loops)
        ]
        if causes:
            lines.append(f"{name} ~ {' + '.join(map(term, causes))}")
    pool = sorted({*order, *names[:used]})
    for _ in range(rng.randint(0 if lines else 1, 2)):
        first, second = rng.choice(pool), rng.choice(pool)
        lines.append(rng.choice([f"{first} ~~ {second}", f"{first} ~ 1", f"{first} ~ 0*1"]))
    return "\n".join(dict.fromkeys(lines))


def random_options(rng: random.Random) -> dict:
    options = {name: True for name in ("orthogonal", "growth") if rng.random() < 0.15}
    options |= rng.choice([{}, {}, {"std_lv": True}, {"effect_coding": True}])
    options |= {"fixed_x": False} if rng.random() < 0.2 else {}
    if rng.random() < 0.4:
        kinds = ["loadings", "intercepts", "means", "regressions", "residuals", "lv.variances", "lv.covariances"]
        options |= {"group": "school", "group_equal": [kind for kind in kinds if rng.random() < 0.35]}
    return options


def random_bare_case(rng: random.Random) -> dict:
    """Return a text for lavaan()'s defaults, with most of its variances written."""
    text, options = random_text(rng), random_options(rng)
    lines = [line.split(" ", 2) for line in text.splitlines()]
    names = [left for left, _, _ in lines]
    names += [term.split("*")[-1] for _, op, right in lines if op != "~" for term in right.split(" + ")]
    variances = [f"{name} ~~ {name}" for name in dict.fromkeys(names) if rng.random() < 0.9]
    options = {name: value for name, value in options.items() if name not in ("growth", "fixed_x")}
    return {"syntax": "\n".join(dict.fromkeys([*text.splitlines(), *variances])), "options": options}


def path_model(rng):
    """Dense in loops and correlated errors, where the second stage's rules are most likely to overreach."""
    outcomes, covariates = [f"y{k}" for k in range(rng.randint(2, 4))], [f"x{k}" for k in range(rng.randint(1, 4))]
    share, weights = rng.choice([0.3, 1]), rng.choice([[""], [""] * 4 + ["a*", "0.5*"]])
    lines = [
        f"{y} ~ {rng.choice(weights)}{z}"
        for y in outcomes
        for z in outcomes + covariates
        if y != z and rng.random() < 0.4
    ]
    lines += [f"{a} ~~ {'' if rng.random() < share else '0*'}{b}" for a in outcomes for b in outcomes if a < b]
    return "\n".join(lines)


def factor_model(rng):
    items, lines = [f"v{k}" for k in range(rng.randint(4, 9))], []
    factors = [f"f{k}" for k in range(rng.randint(1, 3))]
    for place, factor in enumerate(factors):
        own = [v for k, v in enumerate(items) if k % len(factors) == place or rng.random() < 0.15]
        lines.append(f"{factor} =~ " + " + ".join(rng.choice([""] * 6 + ["1*", "a*", "NA*"]) + v for v in own))
    lines += [f"{a} ~~ {b}" for a in items for b in items if a < b and rng.random() < 0.1]
    lines += [f"{a} {rng.choice(['~~ 0*', '~ ', '~~ '])}{b}" for a in factors for b in factors if a < b]
    return "\n".join(lines + [f"{v} ~~ 0.3*{v}" for v in items if rng.random() < 0.1])


if __name__ == "__main__":
    import json
    import sys

    generator = random.Random(1)
    if sys.argv[1:] == ["lavaan"]:
        cases = [random_bare_case(generator) for _ in range(120)]
    else:
        cases = [{"syntax": random_text(generator), "options": random_options(generator)} for _ in range(300)]
    print(json.dumps(cases))
