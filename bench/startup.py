"""The time to load a model and run it once, in a new process, with and without cached shaders."""

import os
import tempfile
from statistics import median
from unittest import mock

from bench.contenders import Settings
from bench.measure import Record
from bench.worker import Worker
from bench.workloads import Case

WORKLOADS = ("resnet-1", "bert-1x128")
CONTENDERS = ("reprise", "peer")
REPEATS = 3


def cache_variables(folder: str, on: bool) -> dict[str, str]:
    """Return what points NVIDIA's and Mesa's drivers and Reprise at a cache, or turns it off."""
    return {
        "__GL_SHADER_DISK_CACHE": str(int(on)),
        "__GL_SHADER_DISK_CACHE_PATH": folder,
        "MESA_SHADER_CACHE_DISABLE": str(not on).lower(),
        "MESA_SHADER_CACHE_DIR": folder,
        "REPRISE_CACHE_DIR": folder if on else os.devnull,
    }


def time_starts(
    contender: str, case: Case, settings: Settings, timeout: float, runs: int
) -> Record:
    """Return the median of `runs` processes, each timed while the others are idle."""
    workers = [Worker(contender, settings, timeout) for _ in range(runs)]
    try:
        answers = [worker.receive() for worker in workers]
        for worker in workers:
            answers.append(worker.call("start_up", case))
            worker.finish()
    finally:
        for worker in workers:
            worker.stop()
    if failed := next((answer for answer in answers if "problem" in answer), None):
        return failed
    return {key: median(answer[key] for answer in answers[runs:]) for key in answers[-1]}


def measure(case: Case, contenders: list[str], settings: Settings, timeout: float) -> Record:
    """Return, for the cache off and on, each contender's times."""
    results: Record = {}
    runs = 1 if case.smoke else REPEATS
    for on in (False, True):
        row = results[f"{case.workload.name}, shader cache {'on' if on else 'off'}"] = {}
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, cache_variables(folder, on)),
        ):
            for who in contenders:
                if on:
                    time_starts(who, case, settings, timeout, 1)
                row[who] = time_starts(who, case, settings, timeout, runs)
    return results
