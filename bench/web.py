"""Times the npm package beside onnxruntime-web, in Node.js on the same Dawn.

Exits 1 if Reprise gives a wrong output, or its engine is larger than its bound.
"""

import gzip
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from bench import decoders
from bench.contenders import Array
from bench.export import export_all
from bench.flags import parser_of
from bench.measure import Record, relative_error
from bench.startup import new_caches
from bench.workloads import TOLERANCES, WORKLOADS, Case
from tools import node, web

MOST_BYTES, MOST_GZIPPED_BYTES = 2_500_000, 1_000_000
DECODER = "1b-decode"
_FOLDER = web.PACKAGE / "bench"
_PEER = _FOLDER / "node_modules/onnxruntime-web/dist/ort.webgpu.min.mjs"
# Each is a library, and whether it captures graphs by its own option.
MODES = {
    "reprise": (web.ENGINE.with_name("node.js"), False),
    "peer": (_PEER, False),
    "peer, captured": (_PEER, True),
}


@dataclass(frozen=True)
class Task:
    """A model with its inputs, and the CPU provider's output."""

    model: Path
    inputs: dict[str, Array]
    output: str
    expected: Array
    precision: str = "f32"
    caches: dict[str, str] = field(default_factory=dict)


def workload_task(name: str, cache: Path, smoke: bool) -> Task:
    """Read one of the nine workloads, once it is exported."""
    case = Case(WORKLOADS[name], cache, smoke=smoke)
    with np.load(case.data) as data:
        return Task(case.model, {"x": data["x"]}, "y", data["y"])


def decoder_task(cache: Path, smoke: bool) -> Task:
    """Write the language model, for one token whose cache is updated in place."""
    config = (decoders.SMOKE if smoke else decoders.MODELS)["1b"]
    model = cache / f"llama-1b{'-smoke' * smoke}.onnx"
    decoders.write_model(model, config)
    step = decoders.Step(config, 15 if smoke else 511, 1)
    inputs, past = step.feed()
    (logits,) = decoders.reference_logits(model, [step])
    caches = dict(config.cache_names())
    return Task(model, inputs | dict.fromkeys(caches, past), "logits", logits, "f16", caches)


def measure(task: Task, mode: str, seconds: float, scratch: Path, caches: dict[str, str]) -> Record:
    """Return the times, the calls of WebGPU and the error of one mode, or why it failed."""
    inputs = []
    for number, (name, array) in enumerate(task.inputs.items()):
        array.tofile(file := scratch / f"input{number}")
        inputs.append({"name": name, "type": array.dtype.name, "dims": array.shape, "file": file})
        if name in task.caches:
            inputs[-1]["present"] = task.caches[name]
    library, capture = MODES[mode]
    output_type = np.dtype({"f32": np.float32, "f16": np.float16}[task.precision])
    beside = task.model.parent.glob(f"{task.model.name}?*")
    job = {
        "library": library.as_uri(),
        "model": task.model,
        "externalData": [{"path": file.name, "data": file} for file in beside],
        "inputs": inputs,
        "output": {
            "name": task.output,
            "type": output_type.name,
            "dims": task.expected.shape,
            "bytes": task.expected.size * output_type.itemsize,
        },
        "resultFile": (result := scratch / "result"),
        "capture": capture,
        "seconds": seconds,
    }
    (scratch / "job.json").write_text(json.dumps(job, default=str))
    command = [node.program("node"), str(_FOLDER / "measure.ts"), str(scratch / "job.json")]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | caches)
    if done.returncode != 0:
        lines = [line for line in done.stderr.splitlines() if "Error" in line[:40]]
        return {"failure": (lines or [f"exit status {done.returncode}"])[0][:200]}
    output = np.frombuffer(result.read_bytes(), output_type)
    error = relative_error(output.reshape(task.expected.shape), task.expected)
    if not error <= TOLERANCES[task.precision]:
        return {"failure": f"a wrong output, with an error of {error:.2g}"}
    record: Record = json.loads(done.stdout.splitlines()[-1])
    return record


def measure_modes(task: Task, seconds: float) -> dict[str, Record]:
    """Start each library with the driver's cache empty, and then time its modes."""
    row: dict[str, Record] = {}
    with tempfile.TemporaryDirectory() as folder:
        for _, group in groupby(MODES, lambda mode: MODES[mode][0]):
            modes = list(group)
            with new_caches() as caches:
                cold = measure(task, modes[0], 0, Path(folder), caches)
                row |= {mode: measure(task, mode, seconds, Path(folder), caches) for mode in modes}
            row[modes[0]]["coldMs"] = cold.get("firstResultMs", math.nan)
    return row


def render(rows: dict[str, dict[str, Record]]) -> str:
    """Return a Markdown table, and the mean speed-up over the peer's better mode."""
    lines = [
        "| Workload | Library | Median, ms | First result, ms | With no cache, ms | Dispatches "
        "| Calls of WebGPU | Main thread, ms |",
        "|---" * 8 + "|",
    ]
    gains = []
    for name, row in rows.items():
        for mode, cell in row.items():
            if "failure" in cell:
                lines.append(f"| {name} | {mode} | {cell['failure']} | | | | | |")
                continue
            calls = cell["calls"]
            cold = f"{cell['coldMs']:.0f}" if "coldMs" in cell else "-"
            dispatches = sum(n for call, n in calls.items() if call.startswith("dispatch"))
            lines.append(
                f"| {name} | {mode} | {cell['medianMs']:.2f} | {cell['firstResultMs']:.0f} "
                f"| {cold} | {dispatches} | {sum(calls.values())} | {cell['mainThreadMs']:.2f} |"
            )
        ours, *theirs = (cell.get("medianMs", math.inf) for cell in row.values())
        if name != DECODER and math.isfinite(ours + min(theirs)):
            gains.append(min(theirs) / ours)
    if gains:
        mean = math.prod(gains) ** (1 / len(gains))
        lines += [
            "",
            f"Geometric mean of {len(gains)} workloads: {mean:.2f} times the peer's speed",
        ]
    return "\n".join(lines)


def main() -> int:
    """Run the benchmark."""
    parser = parser_of("./dev bench --web", __doc__, 0.5)
    names = [*WORKLOADS, DECODER]
    parser.add_argument("--workloads", nargs="+", choices=names, default=names, metavar="NAME")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    node.require(_FOLDER)
    form = {"cache": arguments.cache, "smoke": arguments.smoke}
    chosen = [name for name in arguments.workloads if name != DECODER]
    export_all([Case(WORKLOADS[name], **form) for name in chosen], keep_modules=False)
    rows = {}
    for name in arguments.workloads:
        task = decoder_task(**form) if name == DECODER else workload_task(name, **form)
        rows[name] = measure_modes(task, arguments.seconds)
        print(f"{name}: {rows[name]}", file=sys.stderr)
    engine = web.ENGINE.read_bytes()
    size, gzipped = len(engine), len(gzip.compress(engine))
    print(render(rows), f"The engine has {size:,} bytes, and {gzipped:,} gzipped", sep="\n")
    is_right = all("failure" not in row["reprise"] for row in rows.values())
    return 0 if is_right and size <= MOST_BYTES and gzipped <= MOST_GZIPPED_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
