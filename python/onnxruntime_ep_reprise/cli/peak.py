"""Measures the most arithmetic and memory traffic that Reprise reaches on a device."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from .._interrupt import scratch_folder
from . import kernel_models, model, profile_data, progress
from .arguments import changed

_DEVICE_OPTIONS = ("deviceId", "powerPreference", "backend", "limits")
# A size is doubled until its kernel takes this long, so a slow device is not kept for minutes.
_ENOUGH_NS = 20e6
_RUNS = 4


def measure(arguments: argparse.Namespace) -> dict[str, float]:
    """In f32, on the device that `arguments` choose."""
    products = (f"f32[{n},{n}] f32[{n},{n}] -> f32[{n},{n}]" for n in (256, 1024, 2048, 4096))
    # The last is several times a GPU's cache, and fits the smallest binding.
    copies = (f"f32[{n}] -> f32[{n}]" for n in (1 << 22, 1 << 25))
    return {
        "tflops": _rate(arguments, "matmul", "MatMul", products, "flops") / 1e3,
        "gbps": _rate(arguments, "map", "Neg", copies, "bytes"),
    }


def _rate(
    arguments: argparse.Namespace, kernel: str, operator: str, sizes: Iterable[str], work: str
) -> float:
    """Work in a nanosecond, in the best run of the last size tried."""
    values = np.random.default_rng(0).standard_normal(1 << 16, np.float32)
    options = [(name, value) for name, value in arguments.option if name in _DEVICE_OPTIONS]
    for shapes in progress.over(sizes, "measuring the peak", "size"):
        with scratch_folder() as folder:
            path = Path(folder, "peak.onnx")
            path.write_bytes(kernel_models.build(kernel, operator, "", shapes).SerializeToString())
            own = changed(arguments, model=path, option=options)
            session = model.DeviceSession(own, profile=True)
        feeds = {x.name: np.resize(values, [int(n or 0) for n in x.shape]) for x in session.inputs}
        session.timed_run(feeds)
        session.wake_clocks(feeds)
        for _ in range(_RUNS):
            session.timed_run(feeds)
        runs = [run.kernels for run in profile_data.split_runs(session.profile_events())]
        nanoseconds = min(sum(int(e["args"]["duration_ns"]) for e in run) for run in runs)
        if nanoseconds > _ENOUGH_NS:
            break
    return sum(int(event["args"][work]) for event in runs[-1]) / max(nanoseconds, 1)
