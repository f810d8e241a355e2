"""Runs many seeds on several workers, and keeps what fails."""

import json
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from .generate import generate
from .judge import Verdict, fused_and_unfused, judge
from .recipes import RECIPES
from .shrink import shrink, simpler
from .worker import Lost, Worker

# One common fault must not use up the time: later failures are kept as they were drawn.
_MOST_SHRUNK = 150
_MOST_KEPT = 400
_SHRINK_SECONDS = 20


def _operators_of(case):
    return sorted({node.op for node in case.nodes})


class Search:
    def __init__(self, seeds, operators, seconds, folder):
        self.seeds, self.operators, self.folder = iter(seeds), operators, folder
        self.start = time.monotonic()
        self.deadline = self.start + seconds
        self.lock = threading.Lock()
        self.verdicts, self.nodes, self.declined = Counter(), Counter(), Counter()
        self.failures, self.excused = [], defaultdict(list)

    def run(self, jobs):
        self.folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(jobs) as pool:
            try:
                list(pool.map(self._work, [Worker() for _ in range(jobs)]))
            finally:
                self.deadline = 0
        return self._summarise()

    def _work(self, worker):
        try:
            while time.monotonic() < self.deadline:
                with self.lock:
                    seed = next(self.seeds, None)
                if seed is None:
                    return
                self._try(worker, seed)
        finally:
            worker.stop()

    def _try(self, worker, seed):
        def judge_there(case):
            try:
                return worker.call(judge, case)
            except Lost as lost:
                return lost.verdict

        try:
            drawn = worker.call(generate, seed, self.operators)
        except Lost as lost:  # Only the CPU provider has run so far.
            self._record(seed, None, Verdict("not generated", str(lost)))
            return
        for case in fused_and_unfused(drawn):
            verdict = judge_there(case)
            if verdict.kind not in ("passed", "partly on cpu"):
                break
        if verdict.failed and len(self.failures) < _MOST_SHRUNK:
            seconds = min(_SHRINK_SECONDS, self.deadline + _SHRINK_SECONDS - time.monotonic())
            try:
                case, verdict = shrink(
                    case, verdict, judge_there, lambda each: worker.call(simpler, each), seconds
                )
            except Lost as lost:
                print(f"seed {seed} was not shrunk: {lost}", flush=True)
        self._record(seed, case, verdict, [node.op for node in drawn.nodes])

    def _record(self, seed, case, verdict, ops=()):
        with self.lock:
            self.verdicts[verdict.kind] += 1
            self.nodes.update(ops)
            entry = {"seed": seed, "operators": case and _operators_of(case), **vars(verdict)}
            if verdict.kind == "partly on cpu":
                self.declined.update(verdict.detail.split())
            elif verdict.failed:
                self.failures.append(entry)
                print(seed, verdict.kind, *entry["operators"], "|", verdict.detail, flush=True)
                if len(self.failures) <= _MOST_KEPT:
                    (self.folder / f"{seed}.json").write_text(case.to_json(**vars(verdict)))
            elif verdict.kind != "passed":
                self.excused[verdict.kind].append(entry)
            if self.verdicts.total() % 500 == 0:
                self._summarise()

    def _summarise(self):
        known = {op for recipe in RECIPES for op in recipe.ops}
        summary = {
            "graphs": self.verdicts.total(),
            "seconds": round(time.monotonic() - self.start, 1),
            "verdicts": dict(self.verdicts.most_common()),
            "declined": dict(self.declined.most_common()),
            "no recipe": sorted(self.operators - known),
            "never drawn": sorted((self.operators & known) - set(self.nodes)),
            "nodes": dict(self.nodes.most_common()),
            "failures": self.failures,
            "excused": self.excused,
        }
        (self.folder / "summary.json").write_text(json.dumps(summary, indent=1))
        return summary
