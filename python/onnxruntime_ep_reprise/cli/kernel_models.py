"""Small ONNX models that make Reprise run one kernel at given types and shapes.

A log gives the operands of a kernel's core. It does not give what was fused around the core, or
how the operands lie in memory, so the models leave those out.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .report import UsageError

_OPSET = 23
# A type that NumPy lacks is replaced by its nearest, so that inputs can be generated.
_TYPES = {
    "f32": TensorProto.FLOAT,
    "f16": TensorProto.FLOAT16,
    "bf16": TensorProto.FLOAT16,
    "bool": TensorProto.BOOL,
} | {
    f"{sign}{bits}": getattr(TensorProto, f"{name}{max(bits, 8)}")
    for sign, name in (("i", "INT"), ("u", "UINT"))
    for bits in (4, 8, 16, 32, 64)
}
_OPERAND = re.compile(r"(\w+)\[((?:[0-9]{1,18},?)*)\]")


@dataclass(frozen=True)
class Operand:
    type: int
    shape: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def as_shape(self, *shape: int) -> "Operand":
        return Operand(self.type, shape)


class _Builder:
    def __init__(self, operator: str, variant: str, shapes: str) -> None:
        self.operator, self.variant = operator, variant
        *self.operands, self.result = map(_operand, shapes.replace("->", " ").split())
        self.graph = onnx.GraphProto(name="kernel")
        self.opset = _OPSET

    def input(self, operand: Operand) -> str:
        name = f"x{len(self.graph.input)}"
        self.graph.input.append(helper.make_tensor_value_info(name, operand.type, operand.shape))
        return name

    def constant(self, values: object, type: int = TensorProto.INT64) -> str:
        name = f"c{len(self.graph.initializer)}"
        array = np.array(values, helper.tensor_dtype_to_np_dtype(type))
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: int | Sequence[int]) -> str:
        name = f"{operator}{len(self.graph.node)}"
        node = helper.make_node(operator, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        self.graph.node.append(node)
        return name


def _operand(text: str) -> Operand:
    match = _OPERAND.fullmatch(text)
    if match is None:
        raise ValueError(text)
    return Operand(_TYPES[match[1]], tuple(int(size) for size in match[2].split(",") if size))


def _product(k: _Builder) -> str:
    a, b = k.operands
    if a.type != TensorProto.UINT32 or k.operator == "MatMul":
        return k.node("MatMul", k.input(a), k.input(b))
    # Each word holds four bytes of a quantised row.
    rows = Operand(TensorProto.UINT8, (*a.shape[:-1], 4 * a.shape[-1]))
    columns = rows.as_shape(*b.shape[:-2], 4 * b.shape[-2], b.shape[-1])
    return k.node("MatMulInteger", k.input(rows), k.input(columns))


def _stencil(k: _Builder) -> str:
    windows = k.operands[0]
    *batch, height, width, channels, taps = (1, 1, *windows.shape)
    rows = max(n for n in range(1, math.isqrt(min(taps, 1 << 20)) + 1) if taps % n == 0)
    columns = taps // rows
    picture = windows.as_shape(math.prod(batch), height + rows - 1, width + columns - 1, channels)
    # Between convolutions the channels are last.
    first = k.node("Transpose", k.input(picture), perm=[0, 3, 1, 2])
    weights = k.input(windows.as_shape(channels, 1, rows, columns))
    return k.node("Transpose", k.node("Conv", first, weights, group=channels), perm=[0, 2, 3, 1])


def _attention(k: _Builder) -> str:
    query, key, value = map(k.input, k.operands)
    return k.node("MatMul", k.node("Softmax", k.node("MatMul", query, key)), value)


def _update(k: _Builder) -> str:
    """The line lists all that the kernel reads. The new rows are the largest but for the cache."""
    cache = k.result
    *outer, capacity, width = (1,) * (3 - len(cache.shape)) + cache.shape
    read = max((x.count for x in k.operands if x != cache), default=cache.count)
    length = min(max(read * capacity // max(cache.count, 1), 1), capacity)
    past, rows = (k.input(cache.as_shape(*outer, n, width)) for n in (capacity, length))
    k.opset = 24
    return k.node("TensorScatter", past, rows)


def _softmax(k: _Builder) -> str:
    return k.node("LogSoftmax" if "Log" in k.operator else "Softmax", k.input(k.operands[0]))


def _normalize(k: _Builder) -> str:
    x = k.operands[0]
    centred = "RMS" not in k.operator and "Simplified" not in k.operator
    operator = "LayerNormalization" if centred else "RMSNormalization"
    return k.node(operator, k.input(x), k.input(x.as_shape(x.shape[-1])))


def _reduce(k: _Builder) -> str:
    x, axis = k.operands[0], -1
    if x.type not in (TensorProto.FLOAT16, TensorProto.INT32, TensorProto.INT64):
        x = Operand(TensorProto.FLOAT, x.shape)
    if k.variant.startswith("columns") and len(x.shape) > 1:
        x, axis = x.as_shape(*x.shape[:-2], x.shape[-1], x.shape[-2]), -2
    if k.operator in ("ArgMax", "ArgMin"):
        return k.node(k.operator, k.input(x), axis=axis)
    kind = next((word for word in ("Max", "Min", "Mean", "Prod") if word in k.operator), "Sum")
    return k.node(f"Reduce{kind}", k.input(x), k.constant([axis]))


def _orderable(x: Operand) -> Operand:
    known = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64)
    return x if x.type in known else Operand(TensorProto.INT32, x.shape)


def _scan(k: _Builder) -> str:
    return k.node("CumSum", k.input(_orderable(k.operands[0])), k.constant(-1))


def _merge(k: _Builder) -> str:
    words = _orderable(k.operands[0])
    keys = words.as_shape(*words.shape[:-1])
    values = k.node("TopK", k.input(keys), k.constant([min(k.result.shape[-1], keys.shape[-1])]))
    k.graph.node[-1].output.append("positions")
    return values


def _search(k: _Builder) -> str:
    return k.node("NonZero", k.input(Operand(TensorProto.BOOL, (k.operands[0].count,))))


def _suppress(k: _Builder) -> str:
    *problems, boxes = k.result.shape
    corners = Operand(TensorProto.FLOAT, (1, boxes, 4))
    scores = corners.as_shape(1, math.prod(problems), boxes)
    limits = (k.constant([boxes]), k.constant([0.5], TensorProto.FLOAT))
    return k.node("NonMaxSuppression", k.input(corners), k.input(scores), *limits)


def _recurrence(k: _Builder) -> str:
    phases, directions, gates, hidden, _ = k.operands[0].shape
    _, rounds, _, batch, _ = k.result.shape
    operator, gates = {1: ("RNN", 1), 2: ("GRU", 3), 3: ("GRU", 3), 4: ("LSTM", 4)}[gates]
    x = Operand(TensorProto.FLOAT, ((rounds - 1) // max(phases, 1), batch, 1))
    weights = (x.as_shape(directions, gates * hidden, width) for width in (1, hidden))
    attributes = {"linear_before_reset": int(phases == 1)} if operator == "GRU" else {}
    y = k.node(operator, *map(k.input, (x, *weights)), hidden_size=hidden, **attributes)
    direction = "bidirectional" if directions == 2 else "forward"
    k.graph.node[-1].attribute.append(helper.make_attribute("direction", direction))
    return y


def _linear_attention(k: _Builder) -> str:
    query, _, key, _, value, *rate = k.operands
    batch, heads, queries, tokens, _ = query.shape
    q, *others = (
        x.as_shape(batch, tokens, x.count // max(batch * tokens, 1)) for x in (query, key, value)
    )
    gate = k.input(q.as_shape(batch, tokens, heads))
    inputs = (*map(k.input, (q, *others)), "", gate, *[gate for _ in rate])
    y = k.node("LinearAttention", *inputs, q_num_heads=heads * queries, kv_num_heads=heads)
    node = k.graph.node[-1]
    node.attribute.append(helper.make_attribute("update_rule", "gated_delta" if rate else "gated"))
    node.output.append("state")
    k.opset = 27
    return y


_UNARY = re.compile(
    "A?(Sin|Cos|Tan)h?|Abs|Ceil|Celu|Elu|Erf|Exp|Floor|Gelu|HardSigmoid|HardSwish|LeakyRelu|Log"
    "|Mish|Neg|Reciprocal|Relu|Round|Selu|Sigmoid|Sign|Softplus|Softsign|Sqrt",
    re.IGNORECASE,
)
_BINARY = ("Add", "Div", "Max", "Min", "Mul", "Pow", "Sub")


def _map(k: _Builder) -> str:
    """Reads operands of the same sizes, and writes the same result."""
    result = k.result
    real = result.type in (TensorProto.FLOAT, TensorProto.FLOAT16)
    working = result.type if real or result.type == TensorProto.INT64 else TensorProto.INT32
    terms = []
    for x in k.operands or [result.as_shape()]:
        term = k.node("Cast", k.input(x), to=working)
        fits = zip(reversed(x.shape), reversed(result.shape), strict=False)
        if len(x.shape) > len(result.shape) or any(size not in (1, full) for size, full in fits):
            term = k.node("Reshape", term, k.constant([-1]))
            term = k.node("Pad", term, k.constant([0, result.count - x.count]))
            term = k.node("Reshape", term, k.constant(result.shape))
        terms.append(term)
    total, *others = terms
    for term in others:
        total = k.node(k.operator if real and k.operator in _BINARY else "Add", total, term)
    if real and _UNARY.fullmatch(k.operator) and onnx.defs.has(k.operator):
        total = k.node(k.operator, total)
    return k.node("Cast", k.node("Expand", total, k.constant(result.shape)), to=result.type)


_FAMILIES: dict[str, Callable[[_Builder], str]] = {
    "matmul": _product,
    "matvec": _product,
    "split_sum": _product,
    "stencil": _stencil,
    "attention": _attention,
    "attention_join": _attention,
    "update": _update,
    "softmax": _softmax,
    "normalize": _normalize,
    "reduce": _reduce,
    "scan": _scan,
    "merge": _merge,
    "search": _search,
    "suppress": _suppress,
    "recurrence": _recurrence,
    "linear_attention": _linear_attention,
    "map": _map,
}


def build(kernel: str, operator: str, variant: str, shapes: str) -> onnx.ModelProto:
    """The arguments are the columns of a line. Every operand is an input, so the model is small."""
    if kernel not in _FAMILIES:
        raise UsageError(f"this version of Reprise has no kernel called {kernel!r}")
    try:
        builder = _Builder(operator, variant, shapes)
        builder.graph.output.add(name=_FAMILIES[kernel](builder))
        opsets = [helper.make_opsetid("", builder.opset)]
        model = helper.make_model(builder.graph, opset_imports=opsets, ir_version=11)
        return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (ValueError, LookupError, OverflowError, onnx.shape_inference.InferenceError) as error:
        raise UsageError(f"the shapes {shapes!r} do not fit the kernel {kernel}") from error
