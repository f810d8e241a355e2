"""The `reprise` command.

A command is a module under commands/ with a docstring (its help), EXAMPLE, add_arguments(parser)
and run(arguments), which returns a Report. It needs one row in COMMANDS.
"""

import argparse
import contextlib
import gc
import json
import os
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from .. import _interrupt
from .._default import sessions
from . import model_files
from .commands import (
    bench,
    check,
    compile,
    devices,
    exec,
    explain,
    profile,
    run,
    tune,
    verbose_report,
)
from .report import PartialError, Report, UsageError, printable

COMMANDS = {
    "devices": devices,
    "run": run,
    "bench": bench,
    "explain": explain,
    "check": check,
    "profile": profile,
    "verbose-report": verbose_report,
    "tune": tune,
    "compile": compile,
    "exec": exec,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="reprise",
        description="Run, time and inspect ONNX models on the GPU.",
        epilog="example:\n  reprise run model.onnx --compare",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog=f"example:\n  {module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        if module is not exec:  # Its output is the program's.
            command.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


@contextlib.contextmanager
def _log_on_standard_error() -> Iterator[None]:
    """The library prints REPRISE_VERBOSE's log to standard output, which --json needs alone."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        gc.collect()  # A session prints the rest of its log when it goes.
        os.dup2(output, 1)
        os.close(output)


def _run(arguments: argparse.Namespace) -> Report:
    diverts = getattr(arguments, "json", False) and os.environ.get("REPRISE_VERBOSE")
    try:
        with (
            sessions.suspended(),  # A reference must be the CPU's, under `reprise exec` too.
            _log_on_standard_error() if diverts else contextlib.nullcontext(),
        ):
            report: Report = COMMANDS[arguments.command].run(arguments)
    except PartialError as error:
        _print(error.report, arguments.json)
        raise
    except UnicodeDecodeError as error:
        if getattr(arguments, "model", None) is None:
            raise
        raise UsageError(
            f"{arguments.model} has a name that is not UTF-8, as ONNX demands: {error.object!r}"
        ) from error
    return report


def _print(report: Report, as_json: bool) -> None:
    if as_json:
        text = json.dumps(report.data, indent=2, allow_nan=False)
    else:
        # A model's names may hold characters that this terminal's encoding lacks.
        encoding = sys.stdout.encoding or "utf-8"
        text = "\n".join(map(printable, report.lines))
        text = text.encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(text, flush=True)
    except OSError as error:
        # Python would try again on exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # There the reader, `head` say, has had enough.
            raise UsageError(f"cannot print the report: {error.strerror}") from error


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, 1 after a failed check, or 2 after bad usage or input."""
    try:
        arguments = _build_parser().parse_args(argv)
        if getattr(arguments, "model", None) is not None:
            arguments.model = model_files.locate(arguments.model)
        report = _run(arguments)
        _print(report, arguments.json)
    except (UsageError, OSError, MemoryError) as error:
        words = (str(error) or "out of memory").split()
        print("reprise:", printable(" ".join(words)), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _interrupt.STATUS
    return 0 if report.passed else 1
