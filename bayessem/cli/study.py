"""Simulate and fit many data sets, to measure power, bias and coverage."""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bayessem.cli import flags, inputs
from bayessem.common.errors import BayesSEMError, from_extra, listing
from bayessem.data.writing import as_path, replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser)
    parser.add_argument("--n", type=int, nargs="+", action="extend", required=True, help="the sample sizes")
    parser.add_argument(
        "--value",
        "--values",
        type=_named_number,
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="true values, by label or name, such as a=0.3 'y~~y=0.8'",
    )
    parser.add_argument("--replications", type=int, default=200, help="data sets of each size (default: 200)")
    parser.add_argument("--fitted", metavar="MODEL", help="the model to fit, if it is not the true one")
    parser.add_argument("--data", metavar="FILE", help="data that lend their covariates, groups and clusters")
    parser.add_argument(
        "--cluster-size",
        type=_cluster_sizes,
        metavar="ROWS[,CLUSTERS]",
        help="the rows in each cluster, and the clusters in an outer one",
    )
    parser.add_argument(
        "--gaps", type=float, metavar="SHARE", help="the share of each outcome's values to make missing"
    )
    parser.add_argument("--ci-prob", type=float, default=0.95, metavar="P", help="of the intervals (default: 0.95)")
    flags.add_sampler_flags(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
    parser.add_argument("--path", metavar="FILE", help="keep each fit's result here, and run only what it lacks")
    parser.add_argument("--table", metavar="FILE", help="write the summary as .csv, .tex or .docx")
    parser.add_argument("--plot", metavar="FILE", help="draw the summary as .png, .svg or .pdf")
    flags.add_json_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    from bayessem.studies.study import study

    values = dict(arguments.value)
    if len(values) < len(arguments.value):
        raise BayesSEMError("--value names one parameter twice. Keep one.")
    _check_outputs(arguments)
    model = inputs.model_from(arguments)
    fitted = arguments.fitted and inputs.model_text(arguments.fitted)
    names = ("n", "replications", "cluster_size", "gaps", "ci_prob", "draws", "chains", "seed", "cores", "path")
    options = {name: getattr(arguments, name) for name in names}
    with _dask_client(arguments.scheduler) as executor:
        result = study(model, values, fitted=fitted, executor=executor, **options)
    flags.print_result(result, arguments.json)
    if arguments.table:
        from bayessem.show.tables import write_table

        write_table(result.summary(), arguments.table)
    if arguments.plot:
        with replacing(arguments.plot) as draft:
            result.plot().savefig(draft, format=Path(arguments.plot).suffix[1:].lower())
    return 0 if result.fits["converged"].all() else flags.NOT_CONVERGED


def _named_number(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        return name.strip(), float(value if name else "")
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE, such as a=0.3") from None


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse a bad name before the long run, not after it."""
    for name, suffixes in (("table", (".csv", ".tex", ".docx")), ("plot", (".png", ".svg", ".pdf"))):
        if (path := getattr(arguments, name)) is None:
            continue
        if Path(path).suffix.lower() not in suffixes:
            raise BayesSEMError(f"--{name} needs a {listing(suffixes, last='or')} file.")
        inputs.check_output(f"--{name}", path, arguments)
        if arguments.path and as_path(path).resolve() == as_path(arguments.path).resolve():
            raise BayesSEMError(f"--{name} would overwrite '{path}', which the study uses. Choose another name.")
        if path.lower().endswith(".docx"):
            from_extra("docx", "word", "A Word table")


def _cluster_sizes(text: str) -> int | list[int]:
    return list(map(int, text.split(","))) if "," in text else int(text)


def _dask_client(address: str | None) -> Any:
    if address is None:
        return nullcontext()
    distributed = from_extra("distributed", "dask", "--scheduler")
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BayesSEMError(f"No Dask scheduler answers at '{address}': {error}. Check its address.") from None
