"""The measurements, as they are taken inside one contender's process."""

import json
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench import contenders
from bench.contenders import BACKENDS, CUDA_PROVIDERS, REPRISE, Array, Runner, Settings
from bench.workloads import TOLERANCES, Case

Record = dict[str, Any]
Probe = Callable[[Any, Mapping[str, str], float], Record]

MIN_RUNS = 3
# The CUDA provider multiplies in TF32, which has ten bits of mantissa, as f16 has.
TF32_TOLERANCE = TOLERANCES["f16"]


def milliseconds(call: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def sample(call: Callable[[], object], seconds: float) -> list[float]:
    """Time calls until `seconds` have passed."""
    deadline = time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < MIN_RUNS or time.perf_counter() < deadline:
        times.append(milliseconds(call))
    return times


def relative_error(output: Array, reference: Array) -> float:
    """Return ‖output - reference‖ / ‖reference‖. A wrong shape raises; a NaN gives NaN."""
    if output.shape != reference.shape:
        raise ValueError(f"the output has shape {output.shape}, not {reference.shape}")
    difference = output.astype(np.float64) - reference
    # Not np.linalg.norm: BLAS threads would go on spinning during the next timing.
    return float(np.sqrt(np.square(difference).sum() / np.square(reference).sum()))


def check(output: Array, reference: Array, case: Case, contender: str = "reprise") -> float:
    """Return the output's error, or raise if it is too large."""
    error = relative_error(output, reference)
    most = TF32_TOLERANCE if contender in CUDA_PROVIDERS else TOLERANCES[case.precision]
    if not error < most:
        raise ValueError(f"wrong output: {error:.2e} from the CPU provider's")
    return error


def load_data(case: Case) -> tuple[Array, Array]:
    """Return the input in the case's precision, and the f32 reference output."""
    with np.load(case.data) as data:
        x, y = data["x"], data["y"]
    if case.precision == "f16" and x.dtype == np.float32:
        x = x.astype(np.float16)
    return x, y


def floor_ms(dispatch: Record) -> float:
    """Return the least that a dispatch can take on an H200."""
    flops_per_ms, bytes_per_ms, dispatch_ms = 67e9, 4.8e9, 0.0023
    return float(
        max(dispatch["flops"] / flops_per_ms, dispatch["bytes"] / bytes_per_ms, dispatch_ms)
    )


def summarise_programs(explain_file: Path) -> Record:
    """Add up what Reprise says of the programs that it compiled."""
    records = map(json.loads, explain_file.read_text(encoding="utf-8").splitlines())
    programs = [record for record in records if record["kind"] == "program"]
    dispatches = [dispatch for program in programs for dispatch in program["dispatches"]]
    return {
        "dispatches": len(dispatches),
        "splits": sum(dispatch["finishes_split"] for dispatch in dispatches),
        "flops": sum(dispatch["flops"] for dispatch in dispatches),
        "bytes": sum(dispatch["bytes"] for dispatch in dispatches),
        "floor_ms": sum(map(floor_ms, dispatches)),
        "slot_bytes": sum(program["slot_bytes"] for program in programs),
        "peak_live_bytes": sum(program["peak_live_bytes"] for program in programs),
    }


class Meter:
    """Holds one contender's loaded case between `load` and `time`."""

    def __init__(self, contender: str, settings: Settings) -> None:
        if contender in BACKENDS:
            options = {**settings.provider_options, "backend": contender}
            contender, settings = "reprise", replace(settings, provider_options=options)
        self.contender = contender
        self.settings = settings
        self.loaded: tuple[Runner, Case, Array, Array] | None = None

    def start(self) -> Record:
        """Load the contender's library."""
        return contenders.start(self.contender, self.settings)

    def load(self, case: Case) -> Record:
        """Load a case, warm it up and check its output."""
        self.loaded = None
        x, reference = load_data(case)
        like_y = reference.astype(np.float16 if case.precision == "f16" else np.float32)
        with tempfile.TemporaryDirectory() as folder:
            explain_file = Path(folder) / "explain.jsonl"
            options = {**self.settings.provider_options, "explainFile": str(explain_file)}
            run = contenders.load(self.contender, case, x, like_y, options)
            # Capturing on another input exposes a contender that replays a stale result.
            run(np.zeros_like(x))
            run(np.zeros_like(x))
            record = summarise_programs(explain_file) if self.contender == "reprise" else {}
            record["error"] = check(run(x), reference, case, self.contender)
        contenders.finish_compiling()
        self.loaded = run, case, x, reference
        return record

    def time(self, seconds: float) -> Record:
        """Time the loaded case, and check its output once more."""
        if self.loaded is None:
            raise RuntimeError("no case is loaded")
        run, case, x, reference = self.loaded
        # The card's clocks fall while this contender waits for its turn.
        deadline = time.perf_counter() + seconds
        while time.perf_counter() < deadline:
            run(x)
        times = sample(partial(run, x), seconds)
        check(run(x), reference, case, self.contender)
        return {"ms": median(times), "min_ms": min(times), "runs": len(times)}

    def probe(self, measurement: Probe, case: object, seconds: float) -> Record:
        """Take a measurement that opens sessions of its own."""
        return measurement(case, self.settings.provider_options, seconds)

    def switch_ids(self, case: Case, seconds: float) -> Record:
        """Compare repeating one graph id with alternating between two."""
        import onnxruntime as ort

        x, reference = load_data(case)
        options = {**self.settings.provider_options, "enableGraphCapture": "1"}
        session = contenders.open_session(case.model, REPRISE, options)
        ids = [ort.RunOptions(), ort.RunOptions()]
        for number, run_options in enumerate(ids, 1):
            run_options.add_run_config_entry("gpu_graph_id", str(number))
        one, two = cycle(ids[:1]), cycle(ids)
        for _ in range(4):
            check(session.run(["y"], {"x": x}, next(two))[0], reference, case)
        same: list[float] = []
        alternating: list[float] = []
        # Short turns, so that drifting clocks touch both alike.
        for _ in range(5):
            same += sample(lambda: session.run(["y"], {"x": x}, next(one)), seconds / 5)
            alternating += sample(lambda: session.run(["y"], {"x": x}, next(two)), seconds / 5)
        return {"same_ms": median(same), "alternating_ms": median(alternating)}

    def unseen_lengths(self, case: Case) -> Record:
        """Compare each length's first run with its later ones, below a length already run."""
        x, reference = load_data(case)
        session = contenders.open_session(case.model, REPRISE, self.settings.provider_options)
        run = contenders.plain_runner(session)
        for _ in range(3):
            check(run(x), reference, case)
        contenders.finish_compiling()
        longest = x.shape[1]
        firsts, repeats, extras = [], [], []
        for length in np.random.default_rng(0).permutation(np.arange(longest // 2, longest)):
            call = partial(run, x[:, :length].copy())
            firsts.append(milliseconds(call))
            repeats.append(median(sample(call, 0)))
            extras.append(firsts[-1] - repeats[-1])
        check(run(x), reference, case)
        return {
            "first_ms": median(firsts),
            "repeated_ms": median(repeats),
            "extra_ms": median(extras),
            "worst_extra_ms": max(extras),
        }
