"""The `bayessem` command."""

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bayessem import datasets
from bayessem.data.files import read_text
from bayessem.errors import BayesSEMError, BayesSEMWarning
from bayessem.model import Model

NOT_CONVERGED, INTERRUPTED = 3, 130
_SWITCHES = {
    "std_lv": "scale factors by a variance of 1, not by their first loading",
    "orthogonal": "fix the factors' unwritten covariances at 0",
    "growth": "free the latent means and fix the observed intercepts at 0",
    "effect_coding": "make each factor's loadings average 1",
}
_LISTS = {
    "group_equal": "kinds of parameter that the groups share, such as loadings",
    "group_partial": "exceptions to --group-equal, such as 'f =~ x2'",
    "wiggle": "kinds of parameter that are approximately equal across groups",
    "ordered": "the ordinal variables",
}


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("model", metavar="MODEL", help="a file of lavaan text, or the text itself in quotes")
    for name, text in _SWITCHES.items():
        shared.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=text)
    shared.add_argument("--no-fixed-x", dest="fixed_x", action="store_false", help="model the covariates too")
    shared.add_argument("--missing", choices=["fiml", "listwise"], default="fiml", help="use or drop incomplete rows")
    shared.add_argument("--group", metavar="COLUMN", help="the column of groups")
    shared.add_argument("--cluster", metavar="COLUMN", help="the column of clusters")
    for name, text in _LISTS.items():
        shared.add_argument(f"--{name.replace('_', '-')}", nargs="+", action="extend", metavar="NAME", help=text)
    shared.add_argument("--wiggle-sd", type=float, default=0.1, metavar="SD", help="the prior SD of their differences")
    shared.add_argument("--json", action="store_true", help="print the result as JSON")

    parser = argparse.ArgumentParser(prog="bayessem", description="Bayesian structural equation models.")
    commands = parser.add_subparsers(dest="command", required=True)
    fit = commands.add_parser("fit", parents=[shared], help="fit a model to a CSV file")
    fit.add_argument("data", metavar="DATA", help="a CSV file")
    fit.add_argument(
        "--prior",
        nargs=2,
        action="append",
        default=[],
        metavar=("KEY", "PRIOR"),
        help="a kind, name or label, and its prior",
    )
    fit.add_argument("--draws", type=int, help="draws in each chain (default: until converged)")
    fit.add_argument("--chains", type=int, default=4, help="the number of chains (default: 4)")
    fit.add_argument("--seed", type=int, help="gives the same draws again")
    identify = commands.add_parser("identify", parents=[shared], help="say what data could determine, with no sampling")
    identify.add_argument("data", metavar="DATA", nargs="?", help="a CSV file, for its size and its gaps")
    demo = commands.add_parser("demo", help="fit the Holzinger-Swineford data, then show a ridge and its repair")
    demo.add_argument("--picture", type=Path, default=Path("ridge.png"), help="where to save it (default: ridge.png)")
    return parser


def _model(arguments: argparse.Namespace, **extra: Any) -> Model:
    names = (*_SWITCHES, *_LISTS, "fixed_x", "missing", "group", "cluster", "wiggle_sd")
    is_text = "~" in arguments.model and not os.path.exists(arguments.model)
    text = arguments.model if is_text else read_text(arguments.model)
    return Model(text, arguments.data, **{name: getattr(arguments, name) for name in names}, **extra)


def _print(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)


def _fit(arguments: argparse.Namespace) -> int:
    if len(dict(arguments.prior)) < len(arguments.prior):
        raise BayesSEMError("--prior names one key twice. Keep one.")
    fit = _model(arguments, priors=dict(arguments.prior)).fit(arguments.draws, arguments.chains, arguments.seed)
    _print(fit, arguments.json)
    return 0 if fit.converged else NOT_CONVERGED


def _identify(arguments: argparse.Namespace) -> int:
    _print(_model(arguments).identify(), arguments.json)
    return 0


def _demo(arguments: argparse.Namespace) -> int:
    text, data = "visual  =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed   =~ x7 + x8 + x9", datasets.holzinger()
    print(f"=== Three abilities of 301 pupils (Holzinger and Swineford 1939)\n\n{text}\n", flush=True)
    print(Model(text, data).fit(seed=1))
    model = Model("textual =~ a*x4 + b*x5", data, std_lv=True)
    print(f"\n=== A factor with only two of these tests\n\n{model.syntax}    (std_lv=True)\n\n{model.identify()}")
    fit = model.fit(seed=1)
    print(f"\n=== Fitted all the same\n\n{fit}\n\nAny a in {fit.bounds('a')} fits equally well.")
    repair = model.identify().repairs[0]
    print(f"\n=== The first repair\n\n{repair.syntax}\n\n{Model(repair.syntax, data, std_lv=True).fit(seed=1)}")
    try:
        fit.plot_ridge().savefig(arguments.picture, dpi=150)
    except (OSError, ValueError) as error:
        raise BayesSEMError(
            f"Cannot save '{arguments.picture}': {error}. Choose another place with --picture."
        ) from None
    print(f"\nThe ridge is pictured in {arguments.picture}.")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, or 1 for a mistake in the input, 2 for one in the command, and 3 for a fit that did not converge."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(action="ignore", category=BayesSEMWarning):  # the output itself says it first
            return {"fit": _fit, "identify": _identify, "demo": _demo}[arguments.command](arguments)
    except BayesSEMError as error:
        print(f"bayessem: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
