"""The command line that the smaller benchmarks share."""

import argparse
from pathlib import Path


def parser_of(program: str, description: str | None, seconds: float = 0) -> argparse.ArgumentParser:
    """Return a parser of --smoke and --cache, and of --seconds if that has a default."""
    parser = argparse.ArgumentParser(prog=program, description=description)
    if seconds:
        parser.add_argument("--seconds", type=float, default=seconds, help="spent on each figure")
    parser.add_argument("--smoke", action="store_true", help="tiny models, to try the benchmark")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[1] / ".cache/bench")
    return parser
