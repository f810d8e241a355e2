"""Runs models on Reprise and compares them with an independent reference."""

import gc
import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as native

import onnxruntime_ep_reprise as reprise
from graphs import F8, F16, Graph, onnx_type, widen

PROVIDER = "RepriseExecutionProvider"
BACKEND = os.environ.get("REPRISE_BACKEND") or "auto"
if BACKEND == "auto":
    BACKEND = next((device["runs_on"] for device in reprise.devices()), "webgpu")
# What the backend's shader language says to declare workgroup memory.
WORKGROUP_MEMORY = {"webgpu": "var<workgroup>", "vulkan": "shared ", "opencl": "  local "}[BACKEND]

# ORT's Python errors share no base class, and IOBinding raises RuntimeError.
ORT_ERRORS = (
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.RuntimeException,
    native.EPFail,
    RuntimeError,
)

# (rtol, atol) for an operator or a small graph. An f16 result may be two last places off.
OPERATOR_TOLERANCES = {"float32": (1e-3, 1e-4), "float64": (1e-3, 1e-4), "float16": (2e-3, 1e-3)}
# Bounds on the norm of the difference over the norm of the reference, for a whole model.
MODEL_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


# What `pytest --limits` adds to every session.
DEFAULT_OPTIONS = {}
# Whether ORT may rewrite a graph before Reprise sees it: not under `pytest --unoptimised`.
OPTIMISED = True
# Where `pytest --web` runs each model again.
WEB_HOST = None


def loadable(model):
    if isinstance(model, bytes):
        return model
    if isinstance(model, Graph):
        model = model.proto()
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)


def open_session(model, allow_cpu=False, log_severity=2, settings=None, on_web=True, **options):
    """Open a plain ORT session on Reprise, with no provider option but those given.

    `on_web` is false for a model whose inputs the npm package has no tensors for.
    """
    reprise.register()
    settings = settings or ort.SessionOptions()
    if not OPTIMISED:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads = 1
    settings.log_severity_level = log_severity
    if not allow_cpu:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options = DEFAULT_OPTIONS | options
    provider = (PROVIDER, {key: str(value) for key, value in options.items()})
    session = ort.InferenceSession(loadable(model), settings, [provider], enable_fallback=False)
    assert session.get_providers()[0] == PROVIDER
    if WEB_HOST and on_web and not allow_cpu:
        WEB_HOST.answer_for(session, loadable(model), options)
    return session


def run_options(graph_id=None, entries=None):
    options = ort.RunOptions()
    if graph_id is not None:
        options.add_run_config_entry("gpu_graph_id", str(graph_id))
    for key, value in (entries or {}).items():
        options.add_run_config_entry(key, value)
    return options


class Reference:
    """ORT's CPU provider; or, for f16 and where asked, ONNX's NumPy evaluator in float64."""

    def __init__(self, model, numpy=None):
        is_f16 = isinstance(model, Graph) and F16 in model.types()
        self.numpy = is_f16 if numpy is None else numpy
        if self.numpy:
            self.engine = ReferenceEvaluator(model.proto(wide=True))
            return
        settings = ort.SessionOptions()
        settings.log_severity_level = 3
        # Unoptimised, so that the reference shares no rewrite with the session under test.
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.engine = ort.InferenceSession(loadable(model), settings, ["CPUExecutionProvider"])

    def run(self, feed):
        if not self.numpy:
            return self.engine.run(None, feed)
        with np.errstate(all="ignore"):
            outputs = self.engine.run(None, {name: widen(array) for name, array in feed.items()})
        return [np.asarray(output) for output in outputs]


def pairs(outputs, expected):
    """Pair outputs with their references, checking shapes and types."""
    for output, reference in zip(outputs, expected, strict=True):
        assert output.shape == reference.shape
        assert output.dtype == reference.dtype or (output.dtype, reference.dtype) == (F16, float)
        yield output, reference


def assert_close(outputs, expected):
    """Compare element by element. A NaN passes only where the reference has one."""
    for output, reference in pairs(outputs, expected):
        if output.dtype.name in OPERATOR_TOLERANCES:
            rtol, atol = OPERATOR_TOLERANCES[output.dtype.name]
            np.testing.assert_allclose(widen(output), widen(reference), rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(output, reference)


def assert_model_close(outputs, expected):
    """Compare by norm, as whole models are."""
    for output, reference in pairs(outputs, expected):
        size = np.linalg.norm(reference.astype(float))
        assert size > 0 or reference.size == 0
        error = np.linalg.norm(output.astype(float) - reference)
        assert error <= MODEL_TOLERANCES[output.dtype.name] * size


class Session:
    """A model on Reprise with poisoned scratch memory, its explain file and its reference."""

    def __init__(self, model, sizes=None, reference=None, **options):
        """Axes of a `Graph` that are named in `sizes` are static."""
        self.model = model
        self.reference = reference or Reference(model)
        # The session appends to this file for as long as it lives.
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.explain_file = Path(folder.name) / "explain.jsonl"
        options = {"poisonScratch": 1, "explainFile": self.explain_file, **options}
        self.ort = open_session(model.proto(sizes) if sizes else model, **options)
        weakref.finalize(self, folder.cleanup)

    def run(self, feed, graph_id=None):
        return self.ort.run(None, feed, run_options(graph_id))

    def check(self, feed=None, graph_id=None, **sizes):
        """Run a feed, or a new random one of these sizes, and compare with the reference."""
        feed = self.model.feed(**sizes) if feed is None else feed
        outputs = self.run(feed, graph_id)
        compare = assert_close if isinstance(self.model, Graph) else assert_model_close
        compare(outputs, self.reference.run(feed))
        return outputs

    def records(self, kind):
        with self.explain_file.open(encoding="utf-8") as lines:
            return [record for record in map(json.loads, lines) if record["kind"] == kind]

    @property
    def programs(self):
        return self.records("program")

    @property
    def dispatches(self):
        return [dispatch for program in self.programs for dispatch in program["dispatches"]]

    @property
    def kernels(self):
        """Each dispatch's kernel, leaving out those that only finish a split of K."""
        return [each["kernel"] for each in self.dispatches if not each["finishes_split"]]

    @property
    def placement(self):
        nodes = (node for record in self.records("placement") for node in record["nodes"])
        return {node["name"]: node for node in nodes}

    @property
    def cpu_nodes(self):
        return {name for name, node in self.placement.items() if not node["device"]}


def check_static(graph, sizes=None, **options):
    """Check a graph with static sizes twice, since the second run is the first replay."""
    session = Session(graph, sizes, **options)
    for _ in range(2):
        session.check(**(sizes or {}))
    return session


def check_dynamic(graph, runs, **options):
    """Check one session on each of `runs`, a list of sizes."""
    session = Session(graph, **options)
    for sizes in runs:
        session.check(**sizes)
    return session


def packing(dtype):
    """Without native f16, two results share a word, and one more kernel packs the output."""
    has_f16 = reprise.devices()[0]["f16"] and "limits" not in DEFAULT_OPTIONS
    return ["map"] if dtype is F16 and not has_f16 else []


def along(axis, *sizes):
    return [{axis: size} for size in sizes]


def to_device(array):
    reprise.register()
    if array.dtype != F8:
        return ort.OrtValue.ortvalue_from_numpy(array, "webgpu", 0)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, onnx_type(F8), "webgpu", 0)
    ort.copy_tensors(
        [ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, onnx_type(F8))], [value]
    )
    return value


def device_zeros(*shape, dtype=np.float32):
    return to_device(np.zeros(shape, dtype))


def bind(session, inputs, outputs):
    """Bind arrays and OrtValues. An output may instead name the device that ORT allocates on."""
    binding = session.ort.io_binding()
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            binding.bind_cpu_input(name, value)
        else:
            binding.bind_ortvalue_input(name, value)
    for name, value in outputs.items():
        if isinstance(value, str):
            binding.bind_output(name, value)
        else:
            binding.bind_ortvalue_output(name, value)
    return binding


def run_bound(session, binding, graph_id=None):
    """Run a binding and read its outputs back."""
    session.ort.run_with_iobinding(binding, run_options(graph_id))
    return binding.copy_outputs_to_cpu()


def settled_stats():
    """Return the counters once the sessions that earlier tests left in cycles are gone."""
    reprise.register()
    gc.collect()
    return reprise.stats()


@contextmanager
def counting():
    """Yield a dict that, after the block, holds how much each counter grew in it."""
    growth = {}
    before = settled_stats()
    yield growth
    after = reprise.stats()
    growth.update({key: after[key] - before[key] for key in before if key != "graphs"})


def programs_run(growth):
    """Each run of a program is either recorded or replayed."""
    return growth["captures"] + growth["replays"]


def in_threads(*functions):
    """Start the functions at the same moment, each with its own generator, and re-raise."""
    barrier = threading.Barrier(len(functions))

    def start(seed):
        barrier.wait()
        functions[seed](np.random.default_rng(seed))

    with ThreadPoolExecutor(len(functions)) as pool:
        list(pool.map(start, range(len(functions))))


def in_subprocess(function, *arguments, **environment):
    """Call a test module's function in a new interpreter, which must return and exit with 0."""
    code = (
        f"from {function.__module__} import {function.__name__} as function\n"
        f"kept_until_exit = function(*{arguments!r})\n"
        # One write, where print makes two, so that no line of the verbose log lands inside it.
        "print('returned\\n', end='')"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    assert "returned" in result.stdout
    return result
