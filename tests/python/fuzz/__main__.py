"""Run random graphs on the device. Exits with 1 if any fails."""

import argparse
import os
import sys
from pathlib import Path

from .case import Case
from .judge import device_operators, judge
from .search import Search
from .shrink import shrink


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--graphs", type=int, default=200, help="how many (default 200)")
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph")
    parser.add_argument("--jobs", type=int, default=1, help="processes (default 1)")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="then start no more")
    parser.add_argument("--no-shrink", action="store_true", help="keep failures as drawn")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for the results")
    parser.add_argument("--only", nargs="+", metavar="OP", help="draw only these operators")
    parser.add_argument("--replay", nargs="+", type=Path, metavar="FILE", help="run saved cases")
    arguments = parser.parse_args()

    if arguments.replay:
        failed = False
        for path in arguments.replay:
            case = Case.from_json(path.read_text())
            verdict = judge(case)
            if verdict.failed and not arguments.no_shrink:
                case, verdict = shrink(case, verdict, judge, seconds=min(arguments.seconds, 120))
                arguments.out.mkdir(parents=True, exist_ok=True)
                (arguments.out / f"{path.stem}.shrunk.json").write_text(
                    case.to_json(**vars(verdict))
                )
            print(path, verdict.kind, verdict.detail, flush=True)
            failed |= verdict.failed
        return int(failed)

    operators = device_operators()
    if unknown := set(arguments.only or ()) - operators:
        parser.error(f"the library has no operator {min(unknown)}")
    # Workers inherit this. NumPy's idle threads would take the cores from them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    seeds = range(arguments.seed, arguments.seed + arguments.graphs)
    drawn = frozenset(arguments.only or operators)
    search = Search(seeds, drawn, arguments.seconds, arguments.out, not arguments.no_shrink)
    summary = search.run(arguments.jobs)
    for key in ("adapter", "finished seeds", "unfinished seeds", "seconds", "verdicts", "declined"):
        print(f"{key}: {summary[key]}")
    print(f"details: {arguments.out / 'summary.json'}")
    return int(bool(summary["failures"]) or not summary["verdicts"].get("passed"))


if __name__ == "__main__":
    sys.exit(main())
