"""Time and peak memory at a usual size and at ten times it.

python benchmarks/growth.py [CASE ...]
"""

import argparse
import time

import numpy as np
import pandas as pd
from markdown_rows import heading, line
from measuring import in_new_process, peak_megabytes

import bayessem as bs
from bayessem.kernels.threads import single_threaded_blas
from bayessem.sampling.sampler import Sampler

MISSING = 0.05
CUTS = (-1.2, -0.4, 0.4, 1.2)


def factor_data(rows, factors, each, seed=0):
    """Return the text and the data of correlated factors with `each` indicators."""
    rng = np.random.default_rng(seed)
    scores = 0.85 * rng.normal(size=(rows, factors)) + 0.55 * rng.normal(size=(rows, 1))
    values = np.repeat(scores, each, axis=1) * np.linspace(0.9, 0.6, factors * each)
    data = pd.DataFrame(values + 0.7 * rng.normal(size=values.shape)).add_prefix("y")
    names = np.reshape(data.columns, (factors, each))
    return "\n".join(f"f{k} =~ {' + '.join(own)}" for k, own in enumerate(names)), data


def with_missing(data):
    return data.mask(np.random.default_rng(1).random(data.shape) < MISSING)


def incomplete(rows):
    text, data = factor_data(rows, 5, 5)
    return text, with_missing(data), {}


def ordinal(rows, factors, each):
    text, data = factor_data(rows, factors, each)
    return text, data.apply(np.digitize, bins=CUTS), {"ordered": True}


def clusters(count, gaps):
    cluster = np.repeat(np.arange(count), np.random.default_rng(2).integers(5, 16, count))
    (text, within), (_, between) = factor_data(len(cluster), 1, 4), factor_data(count, 1, 4, seed=3)
    data = within + 0.7 * between.to_numpy()[cluster]
    data = (with_missing(data) if gaps else data).assign(cluster=cluster)
    return f"level: 1\n{text}\nlevel: 2\n{text.replace('f0', 'upper')}", data, {"cluster": "cluster"}


def groups(count):
    text, data = factor_data(300 * count, 3, 3)
    return text, data.assign(group=np.arange(len(data)) % count), {"group": "group", "group_equal": "loadings"}


def indicators(count):
    each = 5 if count % 10 else 10
    return *factor_data(2000, count // each, each), {}


def slopes(count):
    text, options = 'level: 1\ny ~ rv("s")*x\nlevel: 2\ny + s ~ w\ny ~~ s', {"cluster": "cluster"}
    return text, bs.Model(text, **options).simulate(10 * count, seed=1), options


def simulated(text, rows, values=None, **options):
    return text, bs.Model(text, **options).simulate(rows, values, seed=1), options


def interaction(rows):
    return simulated("f =~ a + b + c; g =~ d + e + h; y ~ f + g + f:g", rows)


def classes(rows):
    return simulated("a + b + c + d ~ 1", rows, {f"{name}~1[1]": 1.5 for name in "abcd"}, classes=2)


def exploratory(rows):
    _, data = factor_data(rows, 3, 4)
    return 'efa("e")*f + efa("e")*g + efa("e")*h =~ ' + " + ".join(data), data, {}


CASES = {
    "incomplete": ("Rows, 25 indicators with 5% missing", 1000, incomplete),
    "quadrature": ("Rows, 10 ordinal items on 2 factors", 500, lambda rows: ordinal(rows, 2, 5)),
    "sampled": ("Rows, 9 ordinal items on 3 factors", 500, lambda rows: ordinal(rows, 3, 3)),
    "clusters": ("Clusters of 5 to 15 rows", 100, lambda count: clusters(count, gaps=False)),
    "gapped_clusters": ("The same, with 5% missing", 100, lambda count: clusters(count, gaps=True)),
    "slopes": ("Clusters, with a random slope", 100, slopes),
    "interaction": ("Rows, with a latent interaction", 500, interaction),
    "classes": ("Rows, 2 latent profiles", 500, classes),
    "exploratory": ("Rows, 3 exploratory factors", 500, exploratory),
    "groups": ("Groups, with equal loadings", 2, groups),
    "indicators": ("Indicators", 25, indicators),
}


def gradient_seconds(model):
    """Time the function that the sampler calls, in the coordinates that it moves in."""
    record = model.record.unrotated
    with single_threaded_blas():
        adaptation = Sampler(
            record.spec,
            record.sample,
            record.likelihood.kernel_parts,
            draws=None,
            chains=4,
            seed=1,
            cores=1,
        ).adaptation
    start, calls = time.process_time(), 0
    while time.process_time() < start + 0.3:
        calls += len(adaptation.target.evaluate(adaptation.starts)[0])
    return (time.process_time() - start) / calls


def warm_up(name):
    _, usual, make = CASES[name]
    text, data, options = make(usual)
    model = bs.Model(text, data, **options)
    gradient_seconds(model)
    return bs.fit("y1 ~ y0", factor_data(50, 1, 2)[1], seed=1).summary()


def measured(name, size):
    """Return a gradient's time, the CPU time of `Model`, `fit` and `summary`, peak megabytes, and the verdict."""
    warm_up(name)
    text, data, options = CASES[name][2](size)
    start = time.process_time()
    fit = bs.Model(text, data, **options).fit(seed=1, progress=False)
    fit.summary()
    seconds = time.process_time() - start
    peak = peak_megabytes()
    return gradient_seconds(fit.model), seconds, peak, fit.converged


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    names = parser.parse_args().cases
    heading("What grows", "Sizes", "A gradient, µs", "Factor", "The fit, CPU s", "Factor", "Peak MB", "Converged")
    for name in names:
        title, usual, _ = CASES[name]
        in_new_process(warm_up, name)  # compiling would count towards the peak
        gradients, fits, peaks, verdicts = np.transpose([in_new_process(measured, name, usual * k) for k in (1, 10)])
        cells = [
            f"{usual:,} → {10 * usual:,}",
            "{:,.0f} → {:,.0f}".format(*1e6 * gradients),
            f"{gradients[1] / gradients[0]:.1f}×",
            "{:.1f} → {:.1f}".format(*fits),
            f"{fits[1] / fits[0]:.1f}×",
            "{:,.0f} → {:,.0f}".format(*peaks),
            f"{verdicts.sum():.0f}/2",
        ]
        line(title, *cells)


if __name__ == "__main__":
    main()
