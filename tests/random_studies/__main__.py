"""Run random studies, and add a line of JSON for each to a log. From the top of the checkout:

python -m tests.random_studies 0 100 --log studies.jsonl
"""

import argparse
import json
import multiprocessing
import signal
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from .features import FEATURES, completed, features_of, pairs, stream, study_of
from .trial import Trial, trial_of


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("stop", type=int, nargs="?", help="the seed before which to stop; by default, the next")
    parser.add_argument("--features", nargs="+", default=[], choices=FEATURES, metavar="NAME", help="always have these")
    parser.add_argument("--only", action="store_true", help="and no others")
    parser.add_argument("--pairs", action="store_true", help="give each seed its own pair of features, and no others")
    parser.add_argument("--methods", type=float, default=1.0, help="the share of the public methods to call")
    parser.add_argument("--limit", type=float, default=120, help="CPU seconds for each study")
    parser.add_argument("--log", type=Path, help="the file to which the lines are added")
    parser.add_argument("--script", action="store_true", help="print a program that fits the first study")
    return parser.parse_args()


def features_for(seed: int, arguments: argparse.Namespace) -> list[str]:
    if arguments.pairs:
        shuffled = stream(0, "pairs").permutation(pairs()).tolist()
        return completed([*arguments.features, *shuffled[seed % len(shuffled)]])
    return completed(arguments.features) if arguments.only else features_of(seed, arguments.features)


def work(seeds: range, arguments: argparse.Namespace, pipe: Connection) -> None:
    def tell(trial: Trial) -> None:
        pipe.send((trial, arguments.limit - signal.getitimer(signal.ITIMER_PROF)[0]))

    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, arguments.limit)  # which ends the process, even within compiled code
        tell(trial_of(seed, features_for(seed, arguments), arguments.methods, tell))


def trials(seeds: range, arguments: argparse.Namespace) -> Iterator[tuple[Trial, float]]:
    """Yield each trial with its CPU seconds. A new process takes over when one crashes or runs out of time."""
    while seeds:
        receiver, sender = multiprocessing.Pipe(duplex=False)
        worker = multiprocessing.Process(target=work, args=(seeds, arguments, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while seeds:
                trial, seconds = receiver.recv()
                if trial.stage == "done":
                    yield trial, seconds
                    seeds = seeds[1:]
        except EOFError:
            worker.join()
            if worker.exitcode != -signal.SIGPROF:
                trial.faults.append(f"the process ended with the code {worker.exitcode}")
            yield trial, arguments.limit
            seeds = seeds[1:]


def main() -> int:
    arguments = read_arguments()
    first = arguments.first
    if arguments.script:
        print(study_of(first, features_for(first, arguments)).script(first))
        return 0
    for library in ("nutpie", "pymc", "sympy", "h5netcdf"):  # once, and not within the time of each new process's study
        import_module(library)
    tally = Counter()
    for trial, seconds in trials(range(first, arguments.stop or first + 1), arguments):
        tally[trial.outcome] += 1
        print(trial.seed, trial.outcome, f"({', '.join(trial.features)})", trial.refusal, flush=True)
        for fault in trial.faults:
            print("   ", fault)
        if arguments.log:
            with arguments.log.open("a") as log:
                print(json.dumps(asdict(trial) | {"outcome": trial.outcome, "seconds": round(seconds, 1)}), file=log)
    print(", ".join(f"{count} {outcome}" for outcome, count in tally.most_common()))
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    raise SystemExit(main())
