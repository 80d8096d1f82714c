"""Say what data could determine, with no sampling."""

import argparse

from bayessem.cli import flags, inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser)
    flags.add_data_flags(parser)
    flags.add_json_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    flags.print_result(inputs.model_from(arguments).identify(), arguments.json)
    return 0
