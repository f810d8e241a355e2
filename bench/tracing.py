"""What profiling and the verbose log cost, as measured inside Reprise's process."""

import gc
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from bench.contenders import REPRISE, open_session, plain_runner
from bench.measure import Record, check, load_data, sample
from bench.workloads import Case

TURNS = 5
VERBOSE_MODES = {"asynchronous verbose": "1", "synchronous verbose": "0"}


@contextmanager
def output_to(path: Path) -> Iterator[None]:
    """Send this process's standard output to a file."""
    original = os.dup(1)
    with path.open("wb") as file:
        os.dup2(file.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(original, 1)
            os.close(original)


def kernel_milliseconds(profile: Path) -> list[float]:
    """Return the sum of the kernel times of each run in one of ORT's profiles."""
    totals: dict[str, float] = defaultdict(float)
    for event in json.loads(profile.read_text(encoding="utf-8")):
        if event["cat"] == "Api":
            totals[event["args"]["run"]] += int(event["args"]["duration_ns"]) / 1e6
    return list(totals.values())


def medians(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Time the calls in short turns, so that drifting clocks touch all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(TURNS):
        for name, call in calls.items():
            times[name] += sample(call, seconds / TURNS)
    return {name: median(values) for name, values in times.items()}


def time_modes(case: Case, options: Mapping[str, str], folder: Path, seconds: float) -> Record:
    """Time a session in each mode. The log is whole once they are gone."""
    import onnxruntime_ep_reprise as reprise

    x, reference = load_data(case)
    sessions: dict[str, Any] = {}
    with patch.dict(os.environ, REPRISE_VERBOSE="0"):
        sessions["plain"] = open_session(case.model, REPRISE, options)
        sessions["profiling"] = open_session(case.model, REPRISE, options, folder / "profile")
    for mode, asynchronous in VERBOSE_MODES.items():
        with patch.dict(os.environ, REPRISE_VERBOSE="1", REPRISE_ASYNC_VERBOSE=asynchronous):
            sessions[mode] = open_session(case.model, REPRISE, options)
    calls = {mode: partial(plain_runner(session), x) for mode, session in sessions.items()}
    for call in 3 * list(calls.values()):
        check(call(), reference, case)

    def grown(counter: str, mode: str) -> int:
        before: Mapping[str, Any] = reprise.stats()
        calls[mode]()
        after: Mapping[str, Any] = reprise.stats()
        return int(after[counter] - before[counter])

    dispatches = grown("dispatches", "plain")
    for mode in ("profiling", "asynchronous verbose"):
        if grown("waits", mode) != grown("waits", "plain"):
            raise ValueError(f"{mode} waits for its timings")
    on = medians(calls, seconds)
    if not kernel_milliseconds(Path(sessions["profiling"].end_profiling())):
        raise ValueError("the profile has no kernel")
    off = medians({"plain": calls["plain"], "off": calls["profiling"]}, seconds)
    modes = {
        mode: {"ms": ms, "plain_ms": times["plain"]}
        for times in (on, off)
        for mode, ms in times.items()
        if mode != "plain"
    }
    for row in modes.values():
        row["added_us"] = (row["ms"] - row["plain_ms"]) * 1e3 / dispatches
    return {"dispatches": dispatches, "modes": modes}


def overheads(case: Case, options: Mapping[str, str], seconds: float) -> Record:
    """Measure what each mode adds to a dispatch. `off` is the profiled session, once it stops."""
    with tempfile.TemporaryDirectory() as name:
        log = Path(name) / "verbose.log"
        with output_to(log):
            record = time_modes(case, options, Path(name), seconds)
            gc.collect()
        if b",exec," not in log.read_bytes():
            raise ValueError("the verbose log has no kernel")
    return record


def kernel_sum(case: Case, options: Mapping[str, str], seconds: float) -> Record:
    """Compare the sum of a profiled run's kernel times with the time of an unprofiled run."""
    x, reference = load_data(case)
    with tempfile.TemporaryDirectory() as folder:
        plain = open_session(case.model, REPRISE, options)
        profiled = open_session(case.model, REPRISE, options, Path(folder) / "profile")
        calls = {
            "plain": partial(plain_runner(plain), x),
            "profiled": partial(plain_runner(profiled), x),
        }
        for call in 2 * list(calls.values()):
            check(call(), reference, case)
        run_ms = medians(calls, seconds)["plain"]
        totals = kernel_milliseconds(Path(profiled.end_profiling()))
    return {"kernels_ms": median(totals[2:]), "run_ms": run_ms}
