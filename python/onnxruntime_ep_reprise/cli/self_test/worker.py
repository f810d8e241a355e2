"""Runs the cases in a process of their own, so that a driver that crashes or hangs costs one."""

import argparse
import contextlib
import json
import multiprocessing
import re
import signal
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path

from ... import Device
from ..._interrupt import scratch_folder
from .. import arguments as types
from .. import comparison, model
from ..report import Record, UsageError
from .cases import Case

PATIENCE_SECONDS = 300
# That is the command line's fault, and not the device's.
_BAD_OPTION = re.compile(r"(the option \w+ cannot be|Reprise has no option|deviceId \d+ names).*")


def _try(arguments: argparse.Namespace, case: Case, half: bool, explained: Path) -> Record:
    arguments = types.changed(arguments, model=Path(case.name), device_only=True)
    content, feeds = case.build(half)
    session = model.DeviceSession(arguments, content=content, explainFile=str(explained))
    # The second run is a replay.
    runs = [session.timed_run(feeds)[0] for _ in range(2)]
    content, feeds = case.build(half, reference=True)
    reference, _ = model.open_literal(arguments, content).timed_run(feeds)
    tolerance = comparison.tolerance(arguments)
    found = [
        comparison.difference(ours, reference[name].astype(ours.dtype), tolerance)
        for outputs in runs
        for name, ours in outputs.items()
    ]
    records = map(json.loads, explained.read_text("utf-8").splitlines())
    dispatches = [each for record in records for each in record.get("dispatches", ())]
    kernels = (f"{each['kernel']} {each['variant']}".strip() for each in dispatches)
    return {
        "device": model.chosen_device(model.provider_options(arguments)),
        "kernels": list(dict.fromkeys(kernels)),
        "relative_error": max(each.relative_error or 0 for each in found),
        "problem": next((each.problem for each in found if each.problem), None),
    }


def _failure(problem: str) -> Record:
    return {"kernels": [], "relative_error": None, "problem": problem}


def _serve(arguments: argparse.Namespace, parent: Connection, explained: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends when its parent has gone.
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            case, half = parent.recv()
            explained.unlink(missing_ok=True)
            try:
                parent.send(_try(arguments, case, half, explained))
            except UsageError as error:
                parent.send(_failure(str(error)))


class Worker:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._folder = scratch_folder()
        self._process: BaseProcess | None = None
        self._is_busy = False
        # As it was opened, which may have been through a second choice of backend.
        self.device: Device | None = None

    def run(self, case: Case, half: bool) -> Record:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._child, ours = context.Pipe()
            explained = Path(self._folder.name, "explain.jsonl")
            self._process = context.Process(
                target=_serve, args=(self._arguments, ours, explained), daemon=True
            )
            self._process.start()
            ours.close()
        try:
            self._is_busy = True
            self._child.send((case, half))
            if self._child.poll(PATIENCE_SECONDS):
                answer: Record = self._child.recv()
                self._is_busy, self.device = False, answer.pop("device", self.device)
                if refusal := _BAD_OPTION.search(answer["problem"] or ""):
                    raise UsageError(refusal[0])
                return answer
            problem = f"no answer in {PATIENCE_SECONDS} seconds"
        except (EOFError, OSError):
            self._process.join()
            problem = f"the process ended with status {self._process.exitcode}"
        self._process.kill()
        self._process = None
        return _failure(problem)

    def close(self) -> None:
        if self._process is not None:
            self._child.close()
            self._process.join(0 if self._is_busy else PATIENCE_SECONDS)
            self._process.kill()
        self._folder.cleanup()
