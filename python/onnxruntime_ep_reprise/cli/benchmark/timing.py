"""Times one session on one set of inputs, from one thread or several."""

import argparse
import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ... import _library
from .. import arguments as types
from .. import model, progress
from ..report import Record, UsageError
from ..tensors import Tensor

T = TypeVar("T")
Outputs = dict[str, Tensor]

_SECONDS = 2.0
_FEWEST_RUNS = 5
_MOST_THREADS = 256
_LONGEST_PAUSE_MS = 60_000
_MOST_SECONDS = 86_400


@dataclass(frozen=True)
class Timing:
    times: Record
    outputs: list[Outputs]
    """Those of each thread's last run, so that a check covers what was timed."""
    counters: tuple[Mapping[str, Any], Mapping[str, Any]]
    """Read before and after the timed runs."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("timing")
    length = group.add_mutually_exclusive_group()
    length.add_argument(
        "--runs", type=types.positive_number, help="timed runs, of all threads together"
    )
    length.add_argument(
        "--seconds",
        type=partial(types.up_to, _MOST_SECONDS),
        default=_SECONDS,
        help=f"time runs for this long (default {_SECONDS:g}), "
        f"and at least {_FEWEST_RUNS} for each thread",
    )
    group.add_argument(
        "--warmup",
        type=types.count,
        default=3,
        help="untimed runs of each thread, after the first run (default 3)",
    )
    group.add_argument(
        "--threads",
        type=types.positive_number,
        default=1,
        metavar="N",
        help="threads that run the one session at once (default 1)",
    )
    group.add_argument(
        "--pause",
        type=partial(types.up_to, _LONGEST_PAUSE_MS),
        default=0.0,
        metavar="MS",
        help="milliseconds for which a thread sleeps before each timed run (default 0)",
    )


def check_arguments(arguments: argparse.Namespace) -> None:
    if arguments.threads > _MOST_THREADS:
        raise UsageError(f"--threads is at most {_MOST_THREADS}")
    if arguments.runs and arguments.runs < arguments.threads:
        raise UsageError(f"{arguments.threads} threads need at least as many --runs")


def measure(
    session: model.Session,
    feeds: Mapping[str, Tensor],
    arguments: argparse.Namespace,
    read_counters: Callable[[], Mapping[str, Any]] = dict,
) -> Timing:
    threads: int = arguments.threads
    _, first_ms = session.timed_run(feeds)
    stop = threading.Event()

    def repeat(turns: Iterator[int], pause_ms: float) -> tuple[Outputs, list[float]]:
        outputs: Outputs = {}
        times = []
        for _ in turns:
            if pause_ms:
                time.sleep(pause_ms / 1e3)
            if stop.is_set():
                break
            outputs, elapsed = session.timed_run(feeds)
            times.append(elapsed)
        return outputs, times

    def warm_up(thread: int) -> None:
        repeat(_shown(thread, iter(range(arguments.warmup)), "warming up", arguments.warmup), 0)

    def timed(thread: int) -> tuple[Outputs, list[float]]:
        if arguments.runs:
            share = range(thread, arguments.runs, threads)
            return repeat(_shown(thread, iter(share), "timing", len(share)), arguments.pause)
        deadline = start + arguments.seconds
        turns = itertools.takewhile(
            lambda n: n < _FEWEST_RUNS or time.perf_counter() < deadline, itertools.count()
        )
        return repeat(_shown(thread, turns, "timing"), arguments.pause)

    with ThreadPoolExecutor(threads) as pool:
        if isinstance(session, model.DeviceSession):
            _library.finish_compiling()
        _together(pool, threads, warm_up, stop)
        before, start = read_counters(), time.perf_counter()
        results = _together(pool, threads, timed, stop)
        seconds = time.perf_counter() - start
    times = {"load_ms": session.load_ms, "first_run_ms": first_ms}
    times |= summarise([each for _, latencies in results for each in latencies], seconds)
    return Timing(times, [outputs for outputs, _ in results], (before, read_counters()))


def summarise(latencies: Sequence[float], seconds: float) -> Record:
    percentiles = {"min": 0, "median": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
    return {
        "runs": len(latencies),
        **{f"{name}_ms": float(np.percentile(latencies, at)) for name, at in percentiles.items()},
        "mean_ms": float(np.mean(latencies)),
        "runs_per_second": len(latencies) / seconds,
    }


def _shown(
    thread: int, turns: Iterator[int], doing: str, total: int | None = None
) -> Iterator[int]:
    """One thread's progress stands for that of all."""
    return turns if thread else progress.over(turns, doing, "run", total)


def _together(
    pool: ThreadPoolExecutor, threads: int, work: Callable[[int], T], stop: threading.Event
) -> list[T]:
    """Runs `work` on the caller's thread and the pool's at once. An error in one stops all."""
    start = threading.Barrier(threads)

    @contextlib.contextmanager
    def stopping_on_error() -> Iterator[None]:
        try:
            yield
        except BaseException:
            stop.set()
            start.abort()
            raise

    def run(thread: int) -> T:
        with stopping_on_error():
            # Only a failure breaks it, and that is the error to report.
            with contextlib.suppress(threading.BrokenBarrierError):
                start.wait()
            return work(thread)

    with stopping_on_error():
        others = [pool.submit(run, thread) for thread in range(1, threads)]
        return [run(0), *(each.result() for each in others)]
