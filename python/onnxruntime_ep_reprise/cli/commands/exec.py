"""Run an unchanged Python program, with Reprise first in its ONNX Runtime sessions."""

import argparse
from typing import NoReturn

from ..._default import launch
from ..report import UsageError

EXAMPLE = "reprise exec app.py picture.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument(
        "script",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT",
        help="as for `python`; all that follows goes to it",
    )
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does"
    )


def run(arguments: argparse.Namespace) -> NoReturn:
    """For callers of cli.main. The `reprise` program starts it without importing the commands."""
    module = [] if arguments.module is None else ["-m", *arguments.module]
    words = [*module, *arguments.script]
    if not launch.names_a_program(words):
        raise UsageError("give a SCRIPT or -m MODULE (see `reprise exec --help`)")
    raise SystemExit(launch.wait_for(words))
