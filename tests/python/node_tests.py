"""Reads ONNX's own node tests from the installed onnx package."""

import ctypes
import json
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, numpy_helper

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

    def data_sets(self):
        """Return pairs of a feed and the outputs expected of it."""
        return [
            (
                {
                    value.name: read_value(data / f"input_{i}.pb", value)
                    for i, value in enumerate(self.graph.input)
                },
                [
                    read_value(data / f"output_{i}.pb", value)
                    for i, value in enumerate(self.graph.output)
                ],
            )
            for data in sorted(self.folder.glob("test_data_set_*"))
        ]

    def check(self, session):
        data_sets = self.data_sets()
        assert data_sets
        for feed, expected in data_sets:
            foreign = any(map(is_foreign, [*feed.values(), *expected]))
            outputs = run_on_bytes(session, feed) if foreign else session.run(None, feed)
            self.assert_equal(outputs, expected)

    def cpu_session(self):
        settings = ort.SessionOptions()
        settings.log_severity_level = 4
        settings.intra_op_num_threads = 1
        return ort.InferenceSession(self.path, settings, ["CPUExecutionProvider"])


@cache
def passes_on_the_cpu(name):
    case = Case(name)
    try:
        case.check(case.cpu_session())
    except Exception:  # ORT's errors share no base class.
        return False
    return True


@cache
def all_names():
    return sorted(folder.name for folder in NODE_TESTS.iterdir())
