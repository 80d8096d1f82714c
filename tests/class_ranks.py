"""The numerical rank of a mixture's whole table of patterns, summed over every path, and random small models for it."""

from itertools import product

import numpy as np
import pandas as pd
from numpy.polynomial.hermite_e import hermegauss

import bayessem as bs
from bayessem.likelihoods.interface import Likelihood

NODES, WEIGHTS = hermegauss(25)


def logistic(x):
    return 1 / (1 + np.exp(-x))


class Cells:
    """One group's probabilities of logit items. `values` is (row, point), and a trait has the variance 1."""

    def __init__(self, table, group, values):
        self.table, self.values = table, values
        self.rows = [(row, p) for row, p in enumerate(table.parameters) if table.blocks[p.block].group == group]

    def total(self, wanted, path, covariates):
        """Return the sum of the wanted rows in these classes, each times its covariate."""
        rows = [(row, p) for row, p in self.rows if self.table.class_of(row) == path.get(p.class_variable, 0)]
        return sum(self.values[row] * covariates.get(p.source.name, 1) for row, p in rows if wanted(p))

    def chance(self, variable, path, covariates):
        if variable.kept_from and path["mover"] == 1:
            return path[variable.name] == path[variable.kept_from]

        def is_present(p):
            is_own = p.kind == "memberships" and p.class_variable == variable.name
            return is_own and all(path[name] == number for name, number in p.given)

        odds = [np.exp(self.total(is_present, path | {variable.name: k}, covariates)) for k in range(variable.count)]
        return odds[path[variable.name]] / sum(odds)

    def answers(self, item, path, covariates):
        """Return (category, point)."""
        shift = self.total(lambda p: p.is_path and p.target.name == item, path, covariates)
        stems = [f"{item}|t{k}" for k in range(1, len(self.table.categories[item]))]
        below = [logistic(self.total(lambda p, stem=stem: p.stem == stem, path, {}) - shift) for stem in stems]
        return np.diff([0 * below[0], *below, 1 + 0 * below[0]], axis=0)

    def of_row(self, items, covariates, given=None):
        """Return (pattern, point). The classes that are `given` count as certain."""
        given, total = given or {}, 0
        variables = [variable for variable in self.table.class_variables if variable.name not in given]
        for classes in product(*(range(variable.count) for variable in variables)):
            path = given | {variable.name: k for variable, k in zip(variables, classes, strict=True)}
            cells = np.ones((1, self.values.shape[1]))
            for variable in variables:
                cells = cells * self.chance(variable, path, covariates)
            total = total + side_by_side([cells, *(self.answers(item, path, covariates) for item in items)])
        return total

    def with_trait(self, items, covariates):
        if not self.table.latents:
            return self.of_row(items, covariates)
        pairs = zip(NODES, WEIGHTS / WEIGHTS.sum(), strict=True)
        return sum(weight * self.of_row(items, covariates | {"trait": node}) for node, weight in pairs)


def side_by_side(tables):
    cells = tables[0]
    for table in tables[1:]:
        cells = (cells[:, None] * table).reshape(-1, cells.shape[1])
    return cells


def flat_rows(table, cells_at):
    """Return the number of flat directions and the parameters that they move, by complex steps at three points.

    A rank is the most at any point, and the singular values that are not 0 stand far above those that are.
    """
    found = []
    for seed in range(3):
        point = np.random.default_rng(seed).uniform(-2, 2, len(table.independent))
        steps = point[:, None] + 1e-30j * np.eye(len(point))
        values = np.array(np.broadcast_arrays(*table.complete(dict(zip(table.independent, steps, strict=True)))))
        jacobian = cells_at(values).imag * 1e30
        _, strengths, directions = np.linalg.svd(np.vstack([jacobian, np.zeros((len(point), len(point)))]), False)
        flat = directions[strengths < 1e-13 * strengths[0]]
        moving = [row for row, size in zip(table.independent, np.linalg.norm(flat, axis=0), strict=True) if size > 1e-5]
        found.append(
            (len(flat), -strengths[len(point) - len(flat) - 1], {table.parameters[row].name for row in moving})
        )
    deficiency, _, names = min(found, key=lambda entry: entry[:2])
    return deficiency, names


def numerical_verdict(model, rows):
    """That of a model at one level, from each distinct row of its covariates and its gaps."""
    table = model.record.table
    items, covariates = list(table.blocks[0].observed), list(table.blocks[0].covariates)
    kinds = rows[items].notna().assign(**rows[covariates], group=rows["group"].astype(str)).drop_duplicates()

    def cells_at(values):
        cells = []
        for _, kind in kinds.iterrows():
            of_group = Cells(table, table.groups[0] and kind["group"], values)
            cells.append(of_group.with_trait([item for item in items if kind[item]], dict(kind[covariates])))
        return np.vstack(cells)

    return flat_rows(table, cells_at)


def random_transitions(seed):
    """Return a small random model of several waves, and rows that give its design."""
    rng = np.random.default_rng(seed)
    waves, is_tied = int(rng.integers(1, 5)), rng.random() < 0.5
    count, levels = (2 if waves > 2 else int(rng.integers(2, 4))), int(rng.choice([2, 2, 3]))
    sizes = [int(rng.integers(1, 2 + 4 // waves)) for _ in range(waves)]
    sizes = sizes[:1] * waves if is_tied else sizes
    items = [[f"u{wave}{item}" for item in range(size)] for wave, size in enumerate(sizes)]
    names = [item for of_wave in items for item in of_wave]
    options = {"classes": {f"c{wave}": count for wave in range(waves)}, "ordered": names, "link": "logit"}
    lines = [f"c{wave} =~ {' + '.join(of_wave)}" for wave, of_wave in enumerate(items)]
    label = "p*" if rng.random() < 0.3 else ""
    lines += [f"c{wave} ~ {label}c{wave - 1}" for wave in range(1, waves)]
    extras = [f"c{rng.integers(waves)} ~ x", f"{rng.choice(names)} ~ x", f"c{rng.integers(waves)} ~ z"]
    extras += ["c1 ~ c0:x"] if waves > 1 else []
    extras += ["c2 ~ c0", "c2 ~ c1:c0"] if waves > 2 else []
    lines += [line for line in extras if rng.random() < 0.2]
    if waves > 1:
        options |= {"invariant": bool(is_tied), "stayers": bool(rng.random() < 0.25)}
    if rng.random() < 0.3:
        options |= {"group": "group", "group_equal": [["thresholds"], ["memberships"], []][rng.integers(3)]}
    elif len(names) > 2 and count**waves <= 8 and rng.random() < 0.15:
        lines.append("trait =~ " + " + ".join(f"l{item[2]}*{item}" for item in names))
        options["std_lv"] = True
    rows = pd.DataFrame(rng.integers(levels, size=(400, len(names))), columns=names).astype(float)
    rows = rows.assign(x=rng.integers(rng.integers(2, 4), size=400), z=rng.integers(2, size=400))
    rows["group"] = rng.integers(2, size=400)
    if len(names) > 2 and rng.random() < 0.3:
        first, second = rng.choice(names, 2, replace=False)
        rows.loc[::2, first] = rows.loc[1::2, second] = np.nan
    return bs.Model("\n".join(lines), rows, **options), rows


def random_mixed_waves(seed):
    """Return a small model whose waves have normal variables, factors, counts or items, with made-up rows."""
    rng = np.random.default_rng(seed)
    count, lines, ordered, family = int(rng.integers(2, 4)), [], [], {}
    rows = pd.DataFrame({"x": rng.normal(size=300)})
    for wave in range(count):
        kind, a, b = rng.choice(["normal", "factor", "count", "item", "items"]), f"a{wave}", f"b{wave}"
        rows[[a, b]] = rng.integers(4 if kind == "count" else 2, size=(300, 2))
        if kind in ("normal", "factor"):
            rows[[a, b]] = rng.normal(size=(300, 2))
        ordered += {"item": [a], "items": [a, b]}.get(kind, [])
        family |= {a: "poisson"} if kind == "count" else {}
        of_kind = {"factor": f"f{wave}\nf{wave} =~ {a} + {b}", "items": f"{a} + {b}"}
        lines += [f"c{wave} =~ {of_kind.get(kind, a)}", *([f"c{wave} ~ c{wave - 1}"] if wave else [])]
    lines += [line for line in ("c0 ~ x", "c1 ~ x", "a1 ~ x") if rng.random() < 0.2]
    if rng.random() < 0.3:
        rows.loc[::2, "a0"] = rows.loc[1::2, "a1"] = np.nan
    classes = {f"c{wave}": 2 for wave in range(count)}
    return bs.Model("\n".join(lines), rows, classes=classes, ordered=ordered, family=family)


def deficiency_of_scores(model):
    """Return the fewest flat directions that the general evaluator's scores have at a few points."""
    table, deficiencies = model.record.table, []
    likelihood, size = Likelihood(table, model.record.sample), len(table.independent)
    is_positive = [table.parameters[row].kind in ("variances", "loadings") for row in table.independent]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        point = np.where(is_positive, rng.uniform(0.6, 1.2, size), rng.uniform(-2, 2, size))
        steps = point[:, None] + 1e-5 * np.hstack([np.eye(size), -np.eye(size)])
        values = np.array(np.broadcast_arrays(*table.complete(dict(zip(table.independent, steps, strict=True)))))
        up, down = np.split(likelihood.casewise(likelihood.layouts[0], model.record.sample.cases[0], values), 2)
        deficiencies.append(size - np.linalg.matrix_rank(up - down, rtol=1e-8))
    return min(deficiencies)


def chain(count, label=""):
    """Return the text of so many waves of one item each."""
    lines = [f"c{wave} =~ u{wave}" for wave in range(1, count + 1)]
    return "\n".join([*lines, *(f"c{wave + 1} ~ {label}c{wave}" for wave in range(1, count))])


def waves(count, classes=2):
    numbers = range(1, count + 1)
    return {"classes": {f"c{k}": classes for k in numbers}, "ordered": [f"u{k}" for k in numbers], "link": "logit"}


def clustered(size, n=240):
    """Return binary items that only give a design, with this many rows of each `id`."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(n, 12)), columns=[f"u{k}" for k in range(1, 13)])
    ids, times = np.divmod(np.arange(n), size)
    return rows.assign(id=ids, t=times, group=ids % 2, x=rng.normal(size=n), y=rng.normal(size=n))
