"""An ordinal invariance ladder and a search over one to five classes, in this checkout and in another.

git worktree add ../earlier COMMIT
python benchmarks/many_fits.py --other ../earlier [ladder] [classes]
"""

import argparse
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from large_studies import Study, factors, indicators, likert, measurement, typology
from markdown_rows import heading, line
from measuring import timed

import bayessem as bs

THIS_CHECKOUT = Path(__file__).resolve().parents[1]


def three_groups(rng):
    group = np.arange(1500) % 3
    scores = factors(rng, len(group), 3) + rng.normal(0, 0.3, (3, 3))[group]
    rows = likert(rng, indicators(rng, scores, 4))
    return Study(measurement(3, 4), rows.assign(g=group), {"ordered": list(rows), "group": "g"})


def ladder(rng):
    """`invariance`: 12 Likert items on 3 factors, 3 groups of 500"""
    text, rows, options = three_groups(rng)
    bs.fit(text, rows, draws=25, seed=0, progress=False, **options).loo()  # which loads the kernels
    return timed(lambda: bs.invariance(text, rows, seed=1, progress=False, **options))


def classes(rng):
    """`compare_classes`: 1 to 5 classes, 10 items of 4 categories, 3,000 rows"""
    text, rows, options = typology(rng, 0.3)
    del options["classes"]
    bs.compare_classes(text, rows.head(300), 2, draws=25, seed=0, progress=False, **options)
    return timed(lambda: bs.compare_classes(text, rows, 5, seed=1, progress=False, **options))


JOBS = {job.__name__: job for job in (ladder, classes)}


def run_here(name, seed):
    """Print the CPU seconds, and the number of fits that did not converge."""
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    result, seconds = JOBS[name](np.random.default_rng(seed))
    print(seconds, sum(not fit.converged for fit in result.fits.values()))


def run_in(checkout, name, seed):
    """Return the CPU seconds with that checkout's package, and a table's cell for them."""
    command = [sys.executable, __file__, name, "--here", "--seed", str(seed)]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, unconverged = map(float, printed.split()[-2:])
    return seconds, f"{seconds:.1f}" + (f", {unconverged:.0f} unconverged" if unconverged else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(JOBS), metavar="JOB")
    parser.add_argument("--other", type=Path, help="the root of the checkout to compare with")
    parser.add_argument("--seed", type=int, default=1, help="of the simulated data")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return run_here(arguments.names[0], arguments.seed)
    if not (arguments.other and (arguments.other / "bayessem").is_dir()):
        parser.error("--other must be a folder that holds the package bayessem.")
    heading("Job", "The other checkout, CPU s", "This one, CPU s", "Ratio")
    for name in arguments.names:
        theirs, their_cell = run_in(arguments.other, name, arguments.seed)
        ours, our_cell = run_in(THIS_CHECKOUT, name, arguments.seed)
        line(JOBS[name].__doc__, their_cell, our_cell, f"{theirs / ours:.1f}")


if __name__ == "__main__":
    main()
