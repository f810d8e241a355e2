"""Measures how the time and memory of compilation grow with the number of nodes.

Times are CPU time, from the start of loading to the end of the first run. Exits 1 if a node of the
largest graph costs over twice what a node of the smallest does, in time or in memory.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

WIDTH = 8
_MOST_GROWTH = 2
# Differences below this are the allocator's noise.
_LEAST_BYTES = 16 << 20
_WARM_UP_NODES = 200

Drawn = tuple[bytes, dict[str, NDArray[np.float32]]]
Result = TypeVar("Result")


class Drawing:
    """A graph over rows of WIDTH floats. Its weights differ, so no two nodes can be merged."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[str] = []
        self.constants: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def input(self) -> str:
        self.inputs.append(f"x{len(self.inputs)}")
        return self.inputs[-1]

    def constant(self, values: NDArray[np.generic]) -> str:
        self.constants.append(numpy_helper.from_array(values, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(-0.5, 0.5, shape).astype(np.float32))

    def add(self, op: str, *inputs: str, axis: int | None = None) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, axis=axis))
        return name

    def model(self, outputs: list[str]) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", WIDTH])
            for name in self.inputs
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "scaling", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def chain(g: Drawing, nodes: int) -> list[str]:
    """Layers, each of which is a kernel."""
    x = g.input()
    for _ in range(nodes // 4):
        product = g.add("MatMul", x, g.weight(WIDTH, WIDTH))
        x = g.add("Softmax", g.add("Add", g.add("Tanh", product), x))
    return [x]


def elementwise_chain(g: Drawing, nodes: int) -> list[str]:
    """One expression, with nothing that has to end a kernel."""
    x = g.input()
    for _ in range(nodes // 2):
        x = g.add("Tanh", g.add("Add", x, g.weight(WIDTH)))
    return [x]


def view_chain(g: Drawing, nodes: int) -> list[str]:
    """Nothing but index arithmetic."""
    x = g.input()
    shape = g.constant(np.array([-1, WIDTH]))
    for _ in range(nodes // 2):
        x = g.add("Reshape", g.add("Transpose", x), shape)
    return [x]


def size_chain(g: Drawing, nodes: int) -> list[str]:
    """Each number of rows is a new function of the one before."""
    x = g.input()
    bounds = [g.constant(np.array([each])) for each in (1, 999, 0, 2)]
    for _ in range(nodes // 3):
        x = g.add("Softmax", g.add("Slice", g.add("Concat", x, x, axis=0), *bounds))
    return [x]


def stage_chain(g: Drawing, nodes: int) -> list[str]:
    """Each number of rows depends on data, and so has to be read back."""
    x = g.input()
    zero, last = g.constant(np.array(0, np.float32)), g.constant(np.array([1]))
    for _ in range(nodes // 10):
        for _ in range(3):
            x = g.add("Softmax", g.add("Abs", x))
        sums = g.add("Squeeze", g.add("ReduceSum", x, last), last)
        x = g.add("Compress", x, g.add("Greater", sums, zero), axis=0)
    return [x]


def fan(g: Drawing, nodes: int) -> list[str]:
    """Branches from one input, which one Concat joins."""
    x = g.input()
    branches = [
        g.add("Tanh", g.add("MatMul", x, g.weight(WIDTH, WIDTH))) for _ in range(nodes // 2)
    ]
    return [g.add("Concat", *branches, axis=0)]


def fan_in(g: Drawing, nodes: int) -> list[str]:
    """An input for each node, and one Sum of them all."""
    return [g.add("Sum", *(g.add("Abs", g.input()) for _ in range(nodes)))]


def fan_out(g: Drawing, nodes: int) -> list[str]:
    """An output for each node."""
    x = g.input()
    return [g.add("Mul", x, g.weight(WIDTH)) for _ in range(nodes)]


FORMS: dict[str, Callable[[Drawing, int], list[str]]] = {
    form.__name__: form
    for form in (
        chain,
        elementwise_chain,
        view_chain,
        size_chain,
        stage_chain,
        fan,
        fan_in,
        fan_out,
    )
}


def draw(form: str, nodes: int) -> Drawn:
    """A model and its inputs."""
    g = Drawing()
    model = g.model(FORMS[form](g, nodes))
    feed = {name: g.random.standard_normal((3, WIDTH), np.float32) for name in g.inputs}
    return model.SerializeToString(), feed


@dataclass(frozen=True)
class Cost:
    seconds: float
    bytes: int


def _peak_bytes() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def measure(graphs: list[Drawn], on_device: bool) -> Cost:
    """Call this in a new process, since the peak of memory never falls."""
    import onnxruntime as ort

    import onnxruntime_ep_reprise as reprise

    ort.set_default_logger_severity(3)
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 3
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(on_device)))
    reprise.register()
    providers = [reprise.get_ep_name() if on_device else "CPUExecutionProvider"]
    # The first graph opens the device, and compiles the shaders that the last one repeats.
    for model, feed in graphs:
        start, before = time.process_time(), _peak_bytes()
        session = ort.InferenceSession(model, settings, providers, enable_fallback=False)
        session.run(None, feed)
    return Cost(time.process_time() - start, _peak_bytes() - before)


def _apart(timeout: float, function: Callable[..., Result], *arguments: object) -> Result:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(timeout)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--nodes", nargs=2, type=int, default=[2000, 20000], metavar="N")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for one graph")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each line")
    arguments = parser.parse_args()
    small, large = sorted(arguments.nodes)
    timeout, in_step = arguments.timeout, True
    for form in arguments.forms:
        costs = []
        for nodes in (small, large):
            # Drawn elsewhere too, or the peak of drawing would hide that of compiling.
            graphs = [_apart(timeout, draw, form, count) for count in (_WARM_UP_NODES, nodes)]
            ours, cpu = (_apart(timeout, measure, graphs, device) for device in (True, False))
            costs.append(ours)
            record = {"form": form, "nodes": nodes, "reprise": asdict(ours), "cpu": asdict(cpu)}
            line = (
                f"{form:18}{nodes:7} nodes {ours.seconds:7.2f} s {ours.bytes / 2**20:6.0f} MiB   "
                f"CPU provider {cpu.seconds:7.2f} s {cpu.bytes / 2**20:6.0f} MiB"
            )
            print(json.dumps(record) if arguments.json else line, flush=True)
        allowed = _MOST_GROWTH * large / small
        in_step &= costs[1].seconds <= allowed * costs[0].seconds
        in_step &= costs[1].bytes <= allowed * max(costs[0].bytes, _LEAST_BYTES)
    return int(not in_step)


if __name__ == "__main__":
    sys.exit(main())
