"""Small models of persons crossed with items, and the dense normal distribution of one of them."""

import numpy as np
import pandas as pd
from helpers import with_missing

import bayessem as bs
from bayessem.sampling.target import likelihood_alone

CROSSED = {"cluster": ["person", "item"], "crossed": True}
INTERCEPTS = "level: 1\n y ~ x\nlevel: person\n y ~ v\nlevel: item\n y ~ w"
EVERYTHING = """
level: 1
  f =~ a + b + c
  y ~ f + rv("s")*x
level: person
  g =~ a + b + c
  z ~ g
  y ~~ s + 0*z
level: item
  y + s ~ w
  y ~~ s
  a ~~ a
"""


def crossed_model(text, n=48, incomplete=(), size=4, **options):
    """Each person has about `size` items. A sixth of the rows are dropped, so the design is unbalanced."""
    options = CROSSED | options
    rows = bs.Model(text, **options).simulate(n, seed=1, cluster_size=size)
    rows = with_missing(rows.sample(frac=5 / 6, random_state=1), list(incomplete))
    return bs.Model(text, rows, **options), rows


CROSSED_MODELS = {
    "crossed_intercepts": lambda: crossed_model(INTERCEPTS, 50, size=5)[0],
    "crossed_slopes_and_factors": lambda: crossed_model(EVERYTHING, incomplete=["a", "y"])[0],
    "crossed_counts": lambda: crossed_model(INTERCEPTS, family={"y": "poisson"})[0],
}


def some_values(model, seed=0):
    """Return values that differ from each other, by name."""
    rng, free = np.random.default_rng(seed), model.parameters.query("free")
    is_variance = (free["op"] == "~~") & (free["lhs"] == free["rhs"])
    values = np.where(is_variance, rng.uniform(0.5, 1.5, len(free)), rng.uniform(-0.3, 0.3, len(free)))
    return dict(zip(free["name"], values + (free["op"] == "=~"), strict=True))


def as_quadratic(model, tuned_at, at):
    """Return the integral of the sampler's density over its coordinates, and its gradient and precision in them.

    In a normal model it is quadratic, so the gradients at unit steps give all of these exactly.
    """
    table = model.record.table
    target = likelihood_alone(table, model.record.likelihood.kernel_parts(tuned_at))
    size = target.density.auxiliary
    points = np.hstack([np.tile(at[list(table.independent)], (size + 1, 1)), np.eye(size + 1, size, -1)])
    densities, gradients = target.evaluate(points)
    gradient, precision = gradients[0, -size:], gradients[0, -size:] - gradients[1:, -size:]
    volume = size * np.log(2 * np.pi) - np.linalg.slogdet(precision)[1]
    return densities[0] + (gradient @ np.linalg.solve(precision, gradient) + volume) / 2, gradient, precision


class DenseNormal:
    """The model EVERYTHING, by hand. Each variable is a row of weights on a constant and on standard normals."""

    def __init__(self, rows, values):
        self._values, self._used, self._size = values, 1, 6 * len(rows) + 8 * rows[["person", "item"]].nunique().sum()
        one, (person, persons), (item, items) = np.eye(1, self._size), *map(pd.factorize, (rows.person, rows.item))
        w, x = rows.groupby(item).w.first().to_numpy()[:, None], rows.x.to_numpy()[:, None]
        self.persons, self.items, v = persons, items, values

        g = self._normal(len(persons), "g", "person")
        z = v["z~1[person]"] * one + v["z~g[person]"] * g + self._normal(len(persons), "z", "person")
        self.y_of_person, self.s_of_person = self._pair(len(persons), "person")
        y_of_item, s_of_item = self._pair(len(items), "item")
        self.y_of_item = y_of_item + (v["y~1[item]"] + v["y~w[item]"] * w) * one
        self.s_of_item = s_of_item + (v["s~1[item]"] + v["s~w[item]"] * w) * one
        self.f = f = self._normal(len(rows), "f", 1)

        slope = self.s_of_person[person] + self.s_of_item[item]
        y = self.y_of_person[person] + self.y_of_item[item] + v["y~f[1]"] * f + slope * x
        forms = {"y": y + self._normal(len(rows), "y", 1)}
        for name in "abc":
            of_person = v.get(f"g=~{name}[person]", 1) * g + self._normal(len(persons), name, "person")
            forms[name] = v.get(f"f=~{name}[1]", 1) * f + self._normal(len(rows), name, 1) + of_person[person]
            forms[name] += v["a~1[item]" if name == "a" else f"{name}~1[person]"] * one
        forms["a"] += self._normal(len(items), "a", "item")[item]

        data = np.concatenate([*(rows[name] for name in forms), rows.groupby(person).z.first()])
        seen = np.vstack([*forms.values(), z])[~np.isnan(data)]
        self.data, self.mean, self._weights = data[~np.isnan(data)], seen[:, 0], seen[:, 1:]
        self.cov = self._weights @ self._weights.T

    def _standard(self, count):
        self._used += count
        return np.eye(count, self._size, self._used - count)

    def _normal(self, count, name, level):
        return self._values[f"{name}~~{name}[{level}]"] ** 0.5 * self._standard(count)

    def _pair(self, count, level):
        yy, ys, ss = (self._values[f"{stem}[{level}]"] for stem in ("y~~y", "y~~s", "s~~s"))
        y = yy**0.5 * self._standard(count)
        return y, ys / yy * y + (ss - ys**2 / yy) ** 0.5 * self._standard(count)

    def posterior(self, forms):
        """Return the means and the SDs of some variables, given the data."""
        covariances = forms[:, 1:] @ self._weights.T
        gains = np.linalg.solve(self.cov, covariances.T).T
        variances = np.square(forms[:, 1:]).sum(axis=1) - (gains * covariances).sum(axis=1)
        return forms[:, 0] + gains @ (self.data - self.mean), variances**0.5
