"""Fit a model to a data file."""

import argparse

from bayessem.cli import flags, inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser)
    flags.add_data_flags(parser)
    flags.add_sampler_flags(parser)
    flags.add_fit_flags(parser)
    flags.add_json_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    fit = inputs.fit_from(arguments)
    flags.print_result(fit, arguments.json)
    return 0 if fit.converged else flags.NOT_CONVERGED
