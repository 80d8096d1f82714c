"""Small models with random slopes or three levels, and unequal, unsorted and incomplete data made from them."""

import numpy as np

import bayessem as bs

FACTOR = "f =~ y1 + y2 + y3"
# The text's levels, and the columns that get missing values.
LEVEL_MODELS = {
    "slopes": (['y ~ rv("s")*x + rv("t")*z + v', "y + s ~ w\ny ~~ s + t\nu ~ t"], ["y", "u"]),
    "slope_of_factor": ([f'{FACTOR}\nf ~ rv("s")*x', "g =~ y1 + y2\ns ~~ g"], ["y1", "y3", "x"]),
    "slopes_in_a_chain": (['m ~ rv("a")*x\ny ~ rv("b")*m + x', "y ~ m + x\na ~~ b"], ["m"]),
    "latent_slope": ([f'{FACTOR}\ny ~ rv("s")*f + rv("t")*x', "y + s ~ w\ny ~~ s\ny1 ~~ y1"], ["y1", "y"]),
    "latent_slopes_in_a_chain": (
        ['f =~ y1 + y2\ng =~ y3 + y4\ng ~ rv("a")*f\ny ~ rv("b")*g', "a ~~ b\ny ~~ y"],
        ["y2"],
    ),
    "three_levels": (
        [f"{FACTOR}\nf ~ x", "g =~ y1 + y2\nu ~ g + w", "h =~ y1 + y3 + u\nv ~ h + z"],
        ["y1", "y2", "u", "v"],
    ),
    "slopes_at_three_levels": (['y ~ rv("s")*x + rv("t")*v', "y ~~ s\ns + t ~ w", "y ~~ s\ns ~ z"], ["y"]),
}


def text_of(levels):
    return "\n".join(f"level: {level}\n{text}" for level, text in enumerate(levels, 1))


def level_data(levels, incomplete=(), n=420, values=None, seed=1):
    """Clusters have up to four rows, and outer ones up to three clusters. The slopes' variances are 0.3, and the
    indicators' residual variances 0.1.
    """
    options = {"cluster": ["class", "school"] if len(levels) == 3 else "class"}
    model, rng = bs.Model(text_of(levels), **options), np.random.default_rng(seed)
    table = model.record.table
    slopes = {node: table.parameters[table.variance_rows[node]].name for node in table.slope_nodes}
    plain = dict.fromkeys(slopes.values(), 0.3) | {p.name: 0.1 for _, p in table.of_kind("covariances")}
    indicators = {p.target for _, p in table.paths if p.op == "=~" and p.block == 0}
    plain |= {table.parameters[table.variance_rows[node]].name: 0.1 for node in indicators}
    plain = {name: value for name, value in plain.items() if table.rows_by_name[name] in table.free}
    rows = model.simulate(n, plain | (values or {}), seed, cluster_size=(4, 3)[: len(levels) - 1])
    for name in incomplete:
        level = next(block.level for block in table.blocks if name in (*block.observed, *block.covariates))
        units = np.arange(n) if level == 1 else rows[["class", "school"][level - 2]].to_numpy()
        rows[name] = rows[name].mask(rng.random(n + 1)[units] < 0.1)
    return rows.sample(frac=0.75, random_state=seed), options


def level_model(name):
    rows, options = level_data(*LEVEL_MODELS[name])
    return bs.Model(text_of(LEVEL_MODELS[name][0]), rows, **options)
