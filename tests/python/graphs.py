"""Small ONNX graphs, written in ONNX's text syntax, with seeded random inputs.

    Graph("y = MatMul(x, w)", x=normal("rows", 8), w=constant(normal(8, 4)))

A `Tensor` is an input; a `constant(...)` or a NumPy value is an initializer. An axis given by name
takes its size from the `sizes` of each run.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

F16, F32, F64 = np.float16, np.float32, np.float64
F8 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN).type
I8, U8, I32, U32, I64, BOOL = np.int8, np.uint8, np.int32, np.uint32, np.int64, np.bool_


@dataclass(frozen=True)
class Tensor:
    dtype: type
    shape: tuple
    sample: Callable
    is_constant: bool = False

    def resolve(self, sizes):
        return tuple(sizes.get(size, size) for size in self.shape)

    def draw(self, rng, sizes):
        return np.asarray(self.sample(rng, self.resolve(sizes))).astype(self.dtype)


def normal(*shape, dtype=F32, std=1.0, mean=0.0):
    return Tensor(dtype, shape, lambda rng, size: rng.standard_normal(size, F32) * std + mean)


def uniform(low, high, *shape, dtype=F32):
    return Tensor(dtype, shape, lambda rng, size: rng.uniform(low, high, size))


def integers(low, high, *shape, dtype=I64):
    """Whole numbers from `low` up to but excluding `high`, in any type."""
    return Tensor(dtype, shape, lambda rng, size: rng.integers(low, high, size))


def bools(*shape):
    return integers(0, 2, *shape, dtype=BOOL)


def anything(dtype, *shape):
    """Values of any type; integers fill their whole range."""
    if dtype is BOOL:
        return bools(*shape)
    if np.issubdtype(dtype, np.floating):
        return normal(*shape, dtype=dtype)
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max, *shape, dtype=dtype)


def exactly(values, dtype=F32):
    """An input that holds these values on every run."""
    array = np.array(values, dtype)
    return Tensor(dtype, array.shape, lambda rng, size: array)


def constant(tensor):
    return replace(tensor, is_constant=True)


def weights(*shape, fan_in, dtype=F32):
    """A constant that keeps sums of `fan_in` products near one."""
    return constant(normal(*shape, dtype=dtype, std=max(fan_in, 1) ** -0.5))


def ints(*values):
    return np.array(values, I64)


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def type_name(dtype):
    return np.dtype(dtype).name


def widen(array):
    return array.astype(F64) if array.dtype == F16 else array


def values_read(nodes):
    """Yield the names that nodes read, those read inside their subgraphs included."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from values_read(attribute.g.node)


class Graph:
    """Outputs are the values that no node reads, unless `outputs` names them."""

    def __init__(self, text, opset=21, outputs=None, **tensors):
        self.nodes = list(onnx.parser.parse_graph(f"graph () => () {{ {text} }}").node)
        self.opset = opset
        self.rng = np.random.default_rng(0)
        self.inputs, self.constants = {}, {}
        for name, tensor in tensors.items():
            if not isinstance(tensor, Tensor):
                self.constants[name] = np.asarray(tensor)
            elif tensor.is_constant:
                self.constants[name] = tensor.draw(self.rng, {})
            else:
                self.inputs[name] = tensor
        read = {"", *values_read(self.nodes)}
        unread = [name for node in self.nodes for name in node.output if name not in read]
        self.outputs = outputs.split() if outputs else unread

    def types(self):
        return {np.dtype(each.dtype).type for each in (self.inputs | self.constants).values()}

    def proto(self, sizes=None, wide=False):
        """Build the model. Axes named in `sizes` are static; `wide` turns f16 into f64."""
        inputs = [
            helper.make_tensor_value_info(
                name,
                onnx_type(F64 if wide and tensor.dtype is F16 else tensor.dtype),
                tensor.resolve(sizes or {}),
            )
            for name, tensor in self.inputs.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        initializers = [
            numpy_helper.from_array(widen(array) if wide else array, name)
            for name, array in self.constants.items()
        ]
        graph = helper.make_graph(self.nodes, "test", inputs, outputs, initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        if any(node.domain == "com.microsoft" for node in self.nodes):
            opsets.append(helper.make_opsetid("com.microsoft", 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feed(self, rng=None, **sizes):
        """Draw new inputs. Each thread must pass a generator of its own."""
        return {name: tensor.draw(rng or self.rng, sizes) for name, tensor in self.inputs.items()}


def mlp(width=16, inner=24):
    """MatMul, Relu, MatMul on `rows` rows: the smallest graph with an intermediate."""
    return Graph(
        """[first] hidden = MatMul(x, w1)
           [relu] active = Relu(hidden)
           [second] y = MatMul(active, w2)""",
        x=normal("rows", width),
        w1=weights(width, inner, fan_in=width),
        w2=weights(inner, width, fan_in=inner),
    )
