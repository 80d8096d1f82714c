"""What the rank verdict costs, as a share of a fit's CPU time, and what the findings on demand cost.

python benchmarks/identification.py
"""

import time
import warnings
from statistics import median

from speed import WORKLOADS, ours, read

import bayessem as bs


def cpu_seconds(build, action):
    times = []
    for model in [build() for _ in range(3)]:
        start = time.process_time()
        action(model)
        times.append(time.process_time() - start)
    return median(times)


def verdict(model):
    return model.identify().unidentified


def main():
    warnings.simplefilter("ignore", bs.BayesSEMWarning)
    fits = {name: median(run["cpu"] for run in ours(name)) for name in WORKLOADS}
    print("| Model | Verdict, ms | Share of a fit |\n|---|---|---|")
    for name, work in WORKLOADS.items():
        cost = cpu_seconds(lambda work=work: bs.Model(work["syntax"], read(work["data"]), **work["options"]), verdict)
        print(f"| `{name}` | {1000 * cost:.1f} | {cost / fits[name]:.1%} |")
    hundred = "\n".join(f"f{f} =~ " + " + ".join(f"x{f}_{k}" for k in range(10)) for f in range(10))
    for title, text in [("100 indicators", hundred), ("100 indicators, no scales", hundred.replace("=~ ", "=~ NA*"))]:
        cost = cpu_seconds(lambda text=text: bs.Model(text), verdict)
        print(f"| {title} | {1000 * cost:.0f} | {cost / fits['big_five']:.0%} of `big_five`'s |")
    for part in ("functions", "repairs"):
        cost = cpu_seconds(lambda: bs.Model(text), lambda model, part=part: getattr(model.identify(), part))
        print(f"| ... and its `{part}`, when asked for | {1000 * cost:,.0f} | |")


if __name__ == "__main__":
    main()
