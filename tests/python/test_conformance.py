"""ONNX's own node tests, from the installed onnx package and with its tolerances.

A case is *plain* if its inputs and outputs are all tensors of PLAIN_TYPES. A plain case that ORT's
CPU provider passes must pass without the CPU, unless conformance_exceptions.toml gives the reason
why not. Any other case that the CPU provider passes must pass with fallback allowed.
"""

import ctypes
import json
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, numpy_helper

from harness import open_session

pytestmark = pytest.mark.full

NODE_TESTS = Path(onnx.__file__).parent / "backend" / "test" / "data" / "node"
PLAIN_TYPES = {
    TensorProto.FLOAT,
    TensorProto.FLOAT16,
    TensorProto.INT64,
    TensorProto.INT32,
    TensorProto.UINT32,
    TensorProto.INT8,
    TensorProto.UINT8,
    TensorProto.BOOL,
}
# For each kind of value: how it is stored, and how it becomes what ORT's Python API takes.
READERS = {
    "tensor_type": (TensorProto, numpy_helper.to_array),
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}
EXCEPTIONS = {
    name: group["reason"]
    for group in tomllib.loads(
        (Path(__file__).parent / "conformance_exceptions.toml").read_text(encoding="utf-8")
    ).get("exception", [])
    for name in group["cases"]
}


def read_value(path, value):
    stored, convert = READERS[value.type.WhichOneof("value")]
    return convert(stored.FromString(path.read_bytes()))


def is_foreign(value):
    """Whether NumPy lacks the type, as it does bfloat16, so that ORT takes no such array."""
    return isinstance(value, np.ndarray) and value.dtype.type.__module__ != "numpy"


def to_ort(array):
    tensor = numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    assert value.tensor_size_in_bytes() == len(tensor.raw_data)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_ort(value):
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return numpy_helper.to_array(tensor)


def run_on_bytes(session, feed):
    binding = session.io_binding()
    values = {name: to_ort(array) for name, array in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cpu")
    session.run_with_iobinding(binding)
    return [from_ort(value) for value in binding.get_outputs()]


class Case:
    def __init__(self, name):
        self.folder = NODE_TESTS / name
        self.path = self.folder / "model.onnx"
        self.graph = onnx.load(self.path).graph
        settings = self.folder / "data.json"
        stated = json.loads(settings.read_text(encoding="utf-8")) if settings.exists() else {}
        self.tolerances = {"rtol": stated.get("rtol", 1e-3), "atol": stated.get("atol", 1e-7)}

    @property
    def is_plain(self):
        values = [*self.graph.input, *self.graph.output]
        return all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in values)

    def assert_equal(self, output, expected):
        if isinstance(expected, list):
            for pair in zip(output, expected, strict=True):
                self.assert_equal(*pair)
            return
        assert (output.shape, output.dtype) == (expected.shape, expected.dtype)
        if is_foreign(expected):
            self.assert_equal(output.astype(np.float32), expected.astype(np.float32))
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(output, expected, **self.tolerances)
        else:
            np.testing.assert_array_equal(output, expected)

    def check(self, session):
        data_sets = sorted(self.folder.glob("test_data_set_*"))
        assert data_sets
        for data in data_sets:
            feed = {
                value.name: read_value(data / f"input_{i}.pb", value)
                for i, value in enumerate(self.graph.input)
            }
            expected = [
                read_value(data / f"output_{i}.pb", value)
                for i, value in enumerate(self.graph.output)
            ]
            foreign = any(map(is_foreign, [*feed.values(), *expected]))
            outputs = run_on_bytes(session, feed) if foreign else session.run(None, feed)
            self.assert_equal(outputs, expected)

    def passes_on_the_cpu(self):
        settings = ort.SessionOptions()
        settings.log_severity_level = 4
        settings.intra_op_num_threads = 1
        try:
            self.check(ort.InferenceSession(self.path, settings, ["CPUExecutionProvider"]))
        except Exception:  # ORT's errors share no base class.
            return False
        return True


@cache
def all_names():
    return sorted(folder.name for folder in NODE_TESTS.iterdir())


@pytest.mark.parametrize("name", all_names())
def test_node(name):
    case = Case(name)
    if not case.passes_on_the_cpu():
        assert name not in EXCEPTIONS
        pytest.skip("the CPU provider does not pass this case")
    if name in EXCEPTIONS:
        assert case.is_plain
        with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
            open_session(case.path, log_severity=4)
    allow_cpu = name in EXCEPTIONS or not case.is_plain
    case.check(open_session(case.path, allow_cpu, log_severity=3, poisonScratch=1))


def test_every_exception_names_a_case():
    assert set(EXCEPTIONS) <= set(all_names())
