"""Runs many seeds on several workers, and keeps what fails."""

import json
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import onnxruntime as ort

import onnxruntime_ep_reprise as reprise

from .generate import generate
from .judge import Verdict, fused_and_unfused, judge
from .recipes import RECIPES
from .shrink import shrink, simpler
from .worker import Lost, OutOfTime, Worker

# One common fault must not use up the time: later failures are kept as they were drawn.
_MOST_SHRUNK = 150
_MOST_KEPT = 400
_SHRINK_SECONDS = 20
# For the graphs that are running when the time is up.
_GRACE_SECONDS = 5


def _operators_of(case):
    return sorted({node.op for node in case.nodes})


def _spans(seeds):
    """[first, last] of each run of consecutive seeds."""
    spans = []
    for seed in sorted(seeds):
        if spans and spans[-1][1] == seed - 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return spans


class Search:
    def __init__(self, seeds, operators, seconds, folder, shrinks=True):
        self.seeds, self.operators, self.folder = iter(seeds), operators, folder
        self.shrinks = shrinks
        self.finished, self.unfinished = [], []
        self.start = time.monotonic()
        self.deadline = self.start + seconds
        self.lock = threading.Lock()
        self.verdicts, self.nodes, self.declined = Counter(), Counter(), Counter()
        self.failures, self.excused = [], defaultdict(list)

    def run(self, jobs):
        self.folder.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(jobs) as pool:
            try:
                deadline = self.deadline + _GRACE_SECONDS
                list(pool.map(self._work, [Worker(deadline=deadline) for _ in range(jobs)]))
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
                try:
                    self._try(worker, seed)
                except OutOfTime:
                    self.unfinished.append(seed)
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
        if verdict.failed and self.shrinks and len(self.failures) < _MOST_SHRUNK:
            seconds = min(_SHRINK_SECONDS, self.deadline - time.monotonic())
            try:
                case, verdict = shrink(
                    case, verdict, judge_there, lambda each: worker.call(simpler, each), seconds
                )
            except (Lost, OutOfTime) as lost:
                print(f"seed {seed} was not shrunk: {lost!r}", flush=True)
        self._record(seed, case, verdict, [node.op for node in drawn.nodes])

    def _record(self, seed, case, verdict, ops=()):
        with self.lock:
            self.verdicts[verdict.kind] += 1
            self.nodes.update(ops)
            self.finished.append(seed)
            entry = {"seed": seed, "operators": case and _operators_of(case), **vars(verdict)}
            entry |= {"options": case and case.options, "detail": verdict.detail[-300:]}
            if verdict.kind == "partly on cpu":
                self.declined.update(verdict.detail.split())
                self.excused[verdict.kind].append(entry)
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
            "version": 1,
            "adapter": reprise.devices()[0]["name"],
            "onnxruntime": ort.__version__,
            "finished seeds": _spans(self.finished),
            "unfinished seeds": sorted(self.unfinished),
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
        (self.folder / "summary.json").write_text(json.dumps(summary) + "\n")
        return summary
