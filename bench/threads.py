"""Counts the runs a second of several threads on one session, beside ORT's CUDA provider.

Exits 1 if an output is wrong or, on an H100 or H200, if CUDA's threads do more than Reprise's.
"""

import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import contenders, report
from bench.contenders import Array, Settings
from bench.export import export_all
from bench.flags import parser_of
from bench.measure import Record, check, load_data
from bench.verdicts import is_reference_card
from bench.worker import Worker
from bench.workloads import WORKLOADS, Case

THREADS = (1, 4)
USUAL = ("minilm", "resnet-1", "resnet-32", "bert-1x128")


def throughput(job: tuple[str, Case], options: Mapping[str, str], seconds: float) -> Record:
    """Return the runs a second of each count of threads, which call `session.run` in a loop."""
    who, case = job
    x, reference = load_data(case)
    run = contenders.load(who, case, x, reference, options)

    def keep_running(deadline: float) -> tuple[int, Array]:
        count, y = 1, run(x)
        while time.perf_counter() < deadline:
            count, y = count + 1, run(x)
        return count, y

    rates = {}
    for threads in THREADS:
        with ThreadPoolExecutor(threads) as pool:
            for _ in range(3):  # The first two compile, and warm up.
                contenders.finish_compiling()
                start = time.perf_counter()
                done = list(pool.map(keep_running, [start + seconds] * threads))
                rates[threads] = sum(count for count, _ in done) / (time.perf_counter() - start)
        for _, y in done:
            check(y, reference, case, who)
    return {"rates": rates}


def main() -> int:
    """Print the table and return the exit status."""
    parser = parser_of("python -m bench.threads", __doc__, 0.3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=USUAL, metavar="NAME")
    parser.add_argument("--cuda-folder", type=Path, help="that holds onnxruntime-gpu")
    arguments = parser.parse_args()
    cases = [
        Case(WORKLOADS[n], arguments.cache, smoke=arguments.smoke) for n in arguments.workloads
    ]
    export_all(cases, False)
    settings = Settings({}, None, arguments.cuda_folder)
    workers = {who: Worker(who, settings, 120) for who in ("reprise", "ort-cuda")}
    facts = {who: worker.receive() for who, worker in workers.items()}
    judged = is_reference_card({"contenders": facts, "smoke": arguments.smoke})
    ready = [who for who in workers if who == "reprise" or "problem" not in facts[who]]
    rows = [["runs a second", *(f"{who}, {n}" for who in ready for n in THREADS), "verdict"]]
    for case in cases:
        cells = [
            workers[who].call("probe", throughput, (who, case), arguments.seconds) for who in ready
        ]
        if problems := [cell["problem"] for cell in cells if "problem" in cell]:
            sys.exit(f"{case.workload.name}: {problems[0]}")
        ours, *theirs = (cell["rates"][THREADS[-1]] for cell in cells)
        verdict = "met" if theirs and ours >= theirs[0] else "MISSED"
        rates = (f"{rate:.0f}" for cell in cells for rate in cell["rates"].values())
        rows.append(
            [case.workload.name, *rates, verdict if judged and theirs else "not judged here"]
        )
    about = (f"{who}: {', '.join(each.values())}" for who, each in facts.items())
    print(*about, "", *report.table(rows), sep="\n")
    return int(any(row[-1] == "MISSED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
