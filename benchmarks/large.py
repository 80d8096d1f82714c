"""The whole posterior of a large study, beside the R program that would give its estimates.

python benchmarks/large.py peers --lavaan DIR --others DIR [STUDY ...]
python benchmarks/large.py growth [STUDY ...]
python benchmarks/large.py variants [STUDY ...]
python benchmarks/large.py command [STUDY ...]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from large_studies import STUDIES, VARIANTS
from markdown_rows import heading, line
from measuring import in_new_process, peak_megabytes, timed

import bayessem as bs

IN_LAVAAN = {"wide", "wide_missing", "countries", "questionnaire", "panel", "exploratory"}
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    converged: bool
    draws: int
    steps: float

    def __str__(self):
        return f"{self.seconds:.1f}" + ("" if self.converged else ", unconverged")


def study_of(name, seed, times=1, variant=None):
    rng = np.random.default_rng(seed)
    study = STUDIES[name](rng, times)
    return VARIANTS[variant](rng, study) if variant else study


def ours(study):
    """Time `Model`, a default `fit` and `summary`, after a short fit of a few rows has loaded the kernels."""
    text, rows, options = study
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    bs.fit(text, rows.head(1000), draws=20, seed=0, progress=False, **options)

    def fitted():
        fit = bs.fit(text, rows, seed=1, progress=False, **options)
        fit.summary()
        return fit

    fit, seconds = timed(fitted)
    megabytes, steps = peak_megabytes(), fit.idata["sample_stats"]["n_steps"]
    return Timing(seconds, megabytes, fit.converged, steps.size, float(steps.mean()))


def write(study, folder):
    study.rows.to_csv(folder / "rows.csv", index=False)
    (folder / "model.txt").write_text(study.text)


def theirs(name, study, environment):
    """Return the R package's name, and its CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        write(study, Path(folder))
        command = [environment / "bin" / "Rscript", Path(__file__).parent / "r" / "peers.R", name, folder]
        printed = subprocess.run(command, capture_output=True, text=True, check=True, env=ONE_THREAD).stdout
    peer, seconds = printed.split()[-2:]
    return peer, float(seconds)


def command_seconds(study):
    """Return the CPU seconds of `bayessem fit` on a CSV file, start-up and all."""
    flags = []
    for option, value in study.options.items():
        flags += ["--" + option.replace("_", "-"), *([] if value is True else map(str, np.atleast_1d(value)))]
    with tempfile.TemporaryDirectory() as folder:
        write(study, Path(folder))
        command = [Path(sys.executable).with_name("bayessem"), "fit", "model.txt", "rows.csv", "--seed", "1", *flags]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peers(names, seed, lavaan, others):
    heading("Study", "What it is", "Peer", "Peer's s", "Our s", "Ratio", "Draws", "Steps a draw")
    for name in names:
        study = study_of(name, seed)
        peer, seconds = theirs(name, study, lavaan if name in IN_LAVAAN else others)
        timing = in_new_process(ours, study)
        ratio = f"{seconds / timing.seconds:.3g}×" if timing.converged else ""
        effort = f"{timing.draws:,}", f"{timing.steps:.0f}"
        line(f"`{name}`", STUDIES[name].__doc__, peer, f"{seconds:.1f}", timing, ratio, *effort)


def growth(names, seed):
    heading("Study", "CPU s", "At ten times the rows", "Factor", "Peak MB", "Factor")
    for name in names:
        usual, large = (in_new_process(ours, study_of(name, seed, times)) for times in (1, 10))
        memory = f"{usual.megabytes:,.0f} → {large.megabytes:,.0f}", f"{large.megabytes / usual.megabytes:.1f}×"
        line(f"`{name}`", usual, large, f"{large.seconds / usual.seconds:.1f}×", *memory)


def variants(names, seed, times):
    heading("Study", "CPU s", *(f"With {variant}" for variant in VARIANTS))
    for name in names:
        studies = [study_of(name, seed, times, variant) for variant in (None, *VARIANTS)]
        line(f"`{name}`", *(in_new_process(ours, study) if study else "" for study in studies))


def command(names, seed):
    heading("Study", "The API, CPU s", "The command, CPU s")
    for name in names:
        study = study_of(name, seed)
        line(f"`{name}`", in_new_process(ours, study), f"{command_seconds(study):.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {table: commands.add_parser(table.__name__) for table in (peers, growth, variants, command)}
    for table, of_table in parsers.items():
        of_table.set_defaults(table=table)
        of_table.add_argument("names", nargs="*", default=list(STUDIES), metavar="STUDY")
        of_table.add_argument("--seed", type=int, default=1, help="of the simulated data")
    parsers[peers].add_argument("--lavaan", type=Path, required=True, help="the conda environment with lavaan 0.7")
    parsers[peers].add_argument("--others", type=Path, required=True, help="that with mirt, poLCA, lme4 and glmmTMB")
    parsers[variants].add_argument("--times", type=float, default=0.5, help="the factor on the rows (default: 0.5)")
    arguments = vars(parser.parse_args())
    arguments.pop("table")(**arguments)


if __name__ == "__main__":
    main()
