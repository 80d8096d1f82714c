"""The flags that the commands share, and the model and the fit that they describe."""

import argparse
import json
import os
import re
from typing import TYPE_CHECKING, Any

from bayessem.api.model import Model
from bayessem.common.errors import BayesSEMError
from bayessem.data.files import read_text
from bayessem.data.writing import as_path
from bayessem.spec.description.options import EVERY_COLUMN, SMALL_SD
from bayessem.spec.description.rotation_options import ROTATIONS

if TYPE_CHECKING:
    from bayessem.api.fit import Fit

NOT_CONVERGED = 3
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
}
_WITH_VALUES = {
    "ordered": ("*", "NAME[=A,B]", "the ordinal variables, perhaps with their categories in order; alone, all"),
    "link": ("+", "[NAME=]LINK", "probit (the default) or logit, for all ordinal variables or by name"),
    "family": ("+", "NAME=FAMILY", "such as y=poisson, y=student_t, y=nominal, or y=nominal:A,B,C with its levels"),
    "dummy_code": ("+", "NAME[=A,B]", "predictors whose numbers are categories, perhaps listed from the reference"),
    "censored": ("+", "NAME=LOW,HIGH", "an outcome's floor and ceiling; leave an open end empty, as in y=0,"),
    "small_variance": (
        "*",
        "KIND[=SD]",
        "free omitted loadings or residual.covariances under tight priors; alone, both",
    ),
    "target": ("+", "FACTOR=A,B", "for --rotation target, the items on which each factor should load"),
    "na_values": ("+", "[COLUMN=]CODE", "codes that mean a missing value, such as -99"),
    "keep_codes": ("*", "COLUMN", "the columns in which a far value such as -99 is real; alone, all"),
    "names": ("+", "NAME", "the columns of a file that has no header, in order"),
}
_MOMENTS = {
    "sample_cov": "a matrix or triangle of covariances or correlations",
    "sample_sd": "the SDs, for correlations; or the numbers themselves, in quotes",
    "sample_mean": "the means, likewise",
}


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file of lavaan text, or the text itself in quotes")
    parser.add_argument(
        "--defaults", choices=["sem", "lavaan"], default="sem", help="lavaan: what is unwritten is zero"
    )
    for name, text in _SWITCHES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=text)
    parser.add_argument("--no-fixed-x", dest="fixed_x", action="store_false", help="model the covariates too")
    parser.add_argument("--missing", default="fiml", help="fiml uses incomplete rows, and listwise drops them")
    parser.add_argument("--encoding", metavar="NAME", help="a text file's code page, such as cp1251")
    parser.add_argument("--group", metavar="COLUMN[=A,B]", help="the column of groups, and perhaps their order")
    parser.add_argument(
        "--cluster",
        action="append",
        metavar="COLUMN",
        help="the column of clusters; twice for three levels, the innermost first",
    )
    parser.add_argument("--sampling-weights", metavar="COLUMN", help="the column of a survey's weights")
    parser.add_argument("--frequency-weights", metavar="COLUMN", help="the column of each row's number of cases")
    parser.add_argument("--classes", type=int, metavar="K", help="the number of latent classes")
    parser.add_argument("--rotation", choices=ROTATIONS, default="geomin", help="of efa() blocks")
    for name, text in _LISTS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", nargs="+", action="extend", metavar="NAME", help=text)
    parser.add_argument("--wiggle-sd", type=float, default=0.1, metavar="SD", help="the prior SD of their differences")
    for name, (count, metavar, text) in _WITH_VALUES.items():
        parser.add_argument(f"--{name.replace('_', '-')}", nargs=count, action="extend", metavar=metavar, help=text)
    parser.add_argument(
        "--prior",
        "--priors",
        nargs=2,
        action="append",
        default=[],
        metavar=("KEY", "PRIOR"),
        help="a kind, name or label, and its prior",
    )


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    data = parser.add_argument("data", metavar="[DATA]", help="a CSV, TSV, Excel, SPSS, Stata, R or Parquet file")
    data.required = False  # with nargs="?", early releases of Python 3.12 refuse a flag between MODEL and DATA
    moments = parser.add_argument_group("published moments, in place of DATA", "Each takes one value for each group.")
    for name, text in _MOMENTS.items():
        moments.add_argument(f"--{name.replace('_', '-')}", nargs="+", metavar="FILE", help=text)
    moments.add_argument("--n", dest="sample_n", nargs="+", type=int, metavar="N", help="the number of cases")


def add_fit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", choices=["kernel", "pymc"], default="kernel", help="pymc samples PyMC's own graph")
    parser.add_argument("--save", metavar="FILE", help="keep the fit, with its data, in a NetCDF file for bs.load()")


def add_sampler_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--draws", type=int, help="draws in each chain (default: until converged)")
    parser.add_argument("--chains", type=int, default=4, help="the number of chains (default: 4)")
    parser.add_argument("--seed", type=int, help="gives the same draws again")
    parser.add_argument("--cores", type=int, help="the most cores to use (default: all)")


def add_json_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def model_text(argument: str) -> str:
    return (
        argument
        if re.search(r"[~;\n]| (BY|ON|WITH) ", argument) and not os.path.exists(argument)
        else read_text(argument)
    )


def model_options(arguments: argparse.Namespace) -> dict[str, Any]:
    if len(dict(arguments.prior)) < len(arguments.prior):
        raise BayesSEMError("--prior names one key twice. Keep one.")
    options = {
        name: getattr(arguments, name)
        for name in (
            *_SWITCHES,
            *_LISTS,
            "defaults",
            "fixed_x",
            "missing",
            "wiggle_sd",
            "encoding",
            "classes",
            "rotation",
        )
    }
    return options | {
        "priors": dict(arguments.prior),
        "cluster": arguments.cluster[0] if len(arguments.cluster or ()) == 1 else arguments.cluster,
        "sampling_weights": arguments.sampling_weights,
        "frequency_weights": arguments.frequency_weights,
        "dummy_code": _with_lists(arguments.dummy_code or []),
        "target": _with_lists(arguments.target or []) or None,
        "group": _with_lists([arguments.group]) if "=" in (arguments.group or "") else arguments.group,
        "ordered": True if arguments.ordered == [] else _with_lists(arguments.ordered or []),
        "link": _one_each("--link", arguments.link or []),
        "family": {name: _family(word) for name, word in _one_each("--family", arguments.family or []).items()},
        "censored": {name: _limits(word) for name, word in _one_each("--censored", arguments.censored or []).items()},
        "small_variance": True if arguments.small_variance == [] else _with_sds(arguments.small_variance or []),
        "na_values": _by_column(arguments.na_values or []),
        "keep_codes": True if arguments.keep_codes == [] else arguments.keep_codes,
        "names": " ".join(arguments.names or []),
    }


def _with_lists(words: list[str]) -> dict[str, list[str] | None]:
    parts = (word.partition("=") for word in words)
    return {name: [item.strip() for item in items.split(",")] if sign else None for name, sign, items in parts}


def _one_each(flag: str, words: list[str]) -> dict[str, str]:
    given = _by_column(words)
    if any(len(own) > 1 for own in given.values()) or (EVERY_COLUMN in given and flag != "--link"):
        raise BayesSEMError(f"{flag} takes {_WITH_VALUES[flag[2:]][1]}, once for each name.")
    return {name: own[0] for name, own in given.items()}


def _family(word: str) -> str | dict[str, list[str] | None]:
    return _with_lists([word.replace(":", "=", 1)]) if ":" in word else word


def _limits(word: str) -> list[float | None]:
    try:
        return [None if end.strip().lower() in ("", "none") else float(end) for end in word.split(",")]
    except ValueError:
        raise BayesSEMError("--censored takes NAME=LOW,HIGH, such as y=0,100 or y=0,.") from None


def _with_sds(words: list[str]) -> dict[str, float]:
    try:
        return {kind: float(sd or SMALL_SD) for kind, _, sd in (word.partition("=") for word in words)}
    except ValueError:
        raise BayesSEMError("--small-variance takes KIND or KIND=SD, such as loadings=0.1.") from None


def _by_column(words: list[str]) -> dict[str, list[str]]:
    codes: dict[str, list[str]] = {}
    for column, _, code in (word.rpartition("=") for word in words):
        codes.setdefault(column or EVERY_COLUMN, []).append(code)
    return codes


def _moments(arguments: argparse.Namespace, group: Any) -> dict[str, Any]:
    """Return the options for published moments. Groups are named by `--group COLUMN=A,B`, or else numbered."""
    given = {name: getattr(arguments, name, []) for name in _MOMENTS} | {"n": getattr(arguments, "sample_n", [])}
    if len(covs := given["sample_cov"] or []) < 2:
        return {name: values[0] if len(values) == 1 else values for name, values in given.items() if values}
    labels = next(iter(group.values())) if isinstance(group, dict) else range(1, len(covs) + 1)
    if len(labels) != len(covs):
        raise BayesSEMError(f"--group names {len(labels)} groups, and --sample-cov has {len(covs)}. Give one for each.")
    given_by_group = {"sample_cov": dict(zip(labels, given["sample_cov"], strict=True))}
    return {name: values for name, values in given.items() if values} | given_by_group


def model_from(arguments: argparse.Namespace) -> Model:
    text, options = model_text(arguments.model), model_options(arguments)
    return Model(text, arguments.data, **options, **_moments(arguments, options["group"]))


def check_output(flag: str, path: str, arguments: argparse.Namespace) -> None:
    """Refuse, before any long run, a file that cannot be written or that is one of the inputs."""
    target = as_path(path).resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise BayesSEMError(f"{flag} needs a file in a folder that exists, not '{path}'.")
    moments = [file for name in _MOMENTS for file in getattr(arguments, name, None) or []]
    inputs = [os.path.expanduser(file) for file in (arguments.model, arguments.data, *moments) if file]
    if target.exists() and any(os.path.exists(file) and target.samefile(file) for file in inputs):
        raise BayesSEMError(f"{flag} would overwrite '{path}', which this command reads. Choose another name.")


def fit_from(arguments: argparse.Namespace) -> "Fit[Model]":
    """Fit the model, and save it if the command has `--save`."""
    if path := getattr(arguments, "save", None):
        check_output("--save", path, arguments)
    if arguments.data is None and not getattr(arguments, "sample_cov", None):
        raise BayesSEMError("A fit needs data. Give a DATA file, or --sample-cov and --n.")
    options = {name: getattr(arguments, name) for name in ("draws", "chains", "seed", "cores", "engine")}
    fit = model_from(arguments).fit(**options)
    if path:
        fit.save(path)
    return fit


def print_result(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)
