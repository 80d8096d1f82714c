"""Fit the Holzinger-Swineford data, then show a ridge and its repair."""

import argparse
from pathlib import Path

from bayessem import datasets
from bayessem.api.model import Model
from bayessem.common.errors import BayesSEMError
from bayessem.data.writing import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--picture", type=Path, default=Path("ridge.png"), help="where to save it (default: ridge.png)")


def run(arguments: argparse.Namespace) -> int:
    text, data = "visual  =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed   =~ x7 + x8 + x9", datasets.holzinger()
    print(f"=== Three abilities of 301 pupils (Holzinger and Swineford 1939)\n\n{text}\n", flush=True)
    print(Model(text, data).fit(seed=1))
    model = Model("textual =~ a*x4 + b*x5", data, std_lv=True)
    print(f"\n=== A factor with only two of these tests\n\n{model.syntax}    (std_lv=True)\n\n{model.identify()}")
    fit = model.fit(seed=1)
    print(f"\n=== Fitted all the same\n\n{fit}\n\nAny a in {fit.bounds('a')} fits equally well.")
    repair = model.identify().repairs[0]
    print(f"\n=== The first repair\n\n{repair.syntax}\n\n{Model(repair.syntax, data, std_lv=True).fit(seed=1)}")
    with replacing(arguments.picture) as draft:
        try:
            fit.plot_ridge().savefig(draft, dpi=150, format=draft.suffix[1:] or "png")
        except ValueError as error:
            raise BayesSEMError(f"Cannot save '{arguments.picture}': {error}. Choose another --picture.") from None
    print(f"\nThe ridge is pictured in {arguments.picture}.")
    return 0
