"""Single operators at awkward shapes. Most are bound by memory, and a few by latency."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

from bench.contenders import Array

SMOKE_SIZE = 24


@dataclass(frozen=True)
class Operator:
    """Nodes in ONNX's text syntax, from the input `x` to the output `y`."""

    text: str
    shape: tuple[int, ...]
    constants: Mapping[str, Any] = field(default_factory=dict)  # A tuple is a shape of weights.
    channels_last: bool = False  # How `x` and `y` lie, as they do between convolutions.
    bound_ms: float | None = None  # Where it does not follow from the bytes.
    opset: int = 21

    def small(self) -> "Operator":
        """Return it with short axes, but for those that its weights depend on."""
        kept = {size for value in self.constants.values() if type(value) is tuple for size in value}
        return replace(
            self, shape=tuple(n if n in kept else min(n, SMOKE_SIZE) for n in self.shape)
        )

    def build(self) -> tuple[bytes, Array]:
        """Return the model and an input."""
        rng, text, shape = np.random.default_rng(0), self.text, self.shape
        if self.channels_last:
            inner = text.replace("(x", "(first").replace("y =", "result =")
            text = f"""first = Transpose<perm = [0, 3, 1, 2]>(x) {inner}
                       y = Transpose<perm = [0, 2, 3, 1]>(result)"""
            shape = (shape[0], *shape[2:], shape[1])

        def constant(name: str, value: Any) -> onnx.TensorProto:
            if type(value) is tuple:
                value = rng.standard_normal(value, np.float32) / math.sqrt(value[-1])
            return numpy_helper.from_array(np.asarray(value), name)

        graph = helper.make_graph(
            onnx.parser.parse_graph(f"graph () => () {{ {text} }}").node,
            "operator",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
            [onnx.ValueInfoProto(name="y")],
            [constant(name, value) for name, value in self.constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return model.SerializeToString(), rng.standard_normal(shape, np.float32) + 1


def reduction(name: str, shape: tuple[int, ...], *axes: int) -> Operator:
    """Return a Reduce operator."""
    return Operator(f"y = Reduce{name}(x, axes)", shape, {"axes": list(axes)})


def transposition(shape: tuple[int, ...], *order: int) -> Operator:
    """Return a Transpose."""
    return Operator(f"y = Transpose<perm = {list(order)}>(x)", shape)


def pool(name: str, shape: tuple[int, ...], size: int, stride: int = 1) -> Operator:
    """Return a pool with square, padded windows."""
    window = f"kernel_shape = {[size] * 2}, strides = {[stride] * 2}, pads = {[size // 2] * 4}"
    return Operator(f"y = {name}Pool<{window}>(x)", shape)


def depthwise(shape: tuple[int, ...], size: int) -> Operator:
    """Return a depthwise convolution that keeps the shape."""
    text = f"y = Conv<group = {shape[1]}, pads = {[size // 2] * 4}>(x, w)"
    return Operator(text, shape, {"w": (shape[1], 1, size, size)})


def norm(call: str, shape: tuple[int, ...], parameters: int) -> Operator:
    """Return a norm with a scale and a bias."""
    return Operator(f"y = {call}(x, s, b)", shape, {"s": (parameters,), "b": (parameters,)})


def resize(shape: tuple[int, ...], mode: str, scale: float) -> Operator:
    """Return a Resize of pictures."""
    scales = np.array([1, 1, scale, scale], np.float32)
    return Operator(f'y = Resize<mode = "{mode}">(x, "", scales)', shape, {"scales": scales})


def two_lstms(steps: int, hidden: int, bound_ms: float) -> Operator:
    """Return two layers that each run both ways."""
    lstm = f'LSTM<hidden_size = {hidden}, direction = "bidirectional">'
    text = f"""a = {lstm}(x, w, r)  b = Transpose<perm = [0, 2, 1, 3]>(a)  c = Reshape(b, rows)
               y = {lstm}(c, w2, r2)"""
    square, wide = (2, 4 * hidden, hidden), (2, 4 * hidden, 2 * hidden)
    constants = {"w": square, "r": square, "w2": wide, "r2": square, "rows": [0, 0, -1]}
    return Operator(text, (steps, 1, hidden), constants, bound_ms=bound_ms)


def gru(steps: int, hidden: int, resets_last: int, bound_ms: float) -> Operator:
    """Return one layer. PyTorch's resets last."""
    text = f"y = GRU<hidden_size = {hidden}, linear_before_reset = {resets_last}>(x, w, r)"
    square = (1, 3 * hidden, hidden)
    return Operator(text, (steps, 1, hidden), {"w": square, "r": square}, bound_ms=bound_ms)


def suppression(boxes: int, bound_ms: float) -> Operator:
    """Return NonMaxSuppression of one class with no limit. A row is a box and its score."""
    text = """box, score = Split<axis = 2>(x, parts)  scores = Transpose<perm = [0, 2, 1]>(score)
              positive = Abs(box)  boxes = Mul(positive, pixels)
              y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap)"""
    pixels, overlap = np.array([200, 200, 50, 50], np.float32), np.array([0.5], np.float32)
    constants = {"parts": [4, 1], "pixels": pixels, "most": [boxes], "overlap": overlap}
    return Operator(text, (1, boxes, 5), constants, bound_ms=bound_ms)


def scatter(rows: int, width: int, keys: str, bound_ms: float) -> Operator:
    """Return ScatterElements that adds up rows, or elements, at the places that `keys` gives."""
    text = f"""first = Slice(x, zero, one, one)  keys = {keys}
               places = Mul(keys, spread)  whole = Cast<to = 7>(places)  size = Shape(x)
               at = Expand(whole, size)  y = ScatterElements<reduction = "add">(sums, at, x)"""
    constants = {"sums": (rows // 10, width), "spread": np.float32(rows // 100)}
    constants |= {"zero": [0], "one": [1], "lowest": -99 - np.arange(width, dtype=np.float32)}
    return Operator(text, (rows, width), constants, bound_ms=bound_ms)


def scan(steps: int, hidden: int) -> Operator:
    """Return a plain recurrent layer, written as a Scan."""
    text = """last, y = Scan<num_scan_inputs = 1, body = step (float[] h, float[] e)
                  => (float[] next, float[] out) {
                      p = MatMul(h, w)  s = Add(p, e)  next = Tanh(s)  out = Identity(next)
                  }>(first, x)"""
    constants = {"w": (hidden, hidden), "first": (1, hidden)}
    return Operator(text, (steps, 1, hidden), constants, bound_ms=math.inf)


_PICTURES = {
    "instance norm": norm("InstanceNormalization", (1, 32, 1024, 1024), 32),
    "group norm": norm("GroupNormalization<num_groups = 32>", (1, 128, 512, 512), 128),
    "small group norm": norm("GroupNormalization<num_groups = 32>", (2, 640, 32, 32), 640),
    "softmax of classes": Operator("y = Softmax<axis = 1>(x)", (2, 21, 513, 513)),
    "global average": Operator("y = GlobalAveragePool(x)", (1, 32, 512, 512)),
    "max pool 3x3": pool("Max", (32, 64, 112, 112), 3, 2),
    "max pool 13x13": pool("Max", (1, 256, 80, 80), 13),
    "average pool 31x31": pool("Average", (4, 16, 255, 255), 31),
    "depthwise 3x3": depthwise((16, 144, 56, 56), 3),
    "depthwise 7x7": depthwise((16, 96, 56, 56), 7),
    "nearest resize": resize((1, 64, 256, 256), "nearest", 2),
    "linear resize": resize((1, 64, 255, 255), "linear", 2),
    "cubic resize": resize((4, 3, 720, 1280), "cubic", 1.5),
}

OPERATORS = {
    "layer norm of one row": norm("LayerNormalization", (1, 1 << 22), 1),
    "layer norm of short rows": norm("LayerNormalization", (1_000_000, 17), 17),
    "layer norm of odd rows": norm("LayerNormalization", (2049, 9001), 9001),
    "softmax of a vocabulary": Operator("y = Softmax(x)", (4, 151_936)),
    "softmax of columns": Operator("y = Softmax<axis = 0>(x)", (4000, 4001)),
    "sum of everything": reduction("Sum", (4099, 4099), 0, 1),
    "sum of three columns": reduction("Sum", (5_000_000, 3), 0),
    "sum of rows of three": reduction("Sum", (5_000_000, 3), 1),
    "mean of the outer axes": reduction("Mean", (32, 64, 111, 111), 0, 2, 3),
    "max of the middle axis": reduction("Max", (9, 3000, 701), 1),
    "arg max of a vocabulary": Operator("y = ArgMax<axis = 1>(x)", (8, 151_936)),
    "transpose to channels first": transposition((1, 512, 512, 64), 0, 3, 1, 2),
    "transpose to channels last": transposition((1, 64, 512, 512), 0, 2, 3, 1),
    "transpose of odd sides": transposition((4001, 4099), 1, 0),
    "transpose of three colours": transposition((8, 3, 720, 1280), 0, 2, 3, 1),
    "two LSTMs of 256, 200 steps": two_lstms(200, 256, 2.5),
    "GRU of 128, 1,000 steps": gru(1000, 128, 1, 3),
    "the same GRU, reset first": gru(1000, 128, 0, 3),
    "suppression of 5,000 boxes": suppression(5000, 1),
    "suppression of 27,000 boxes": suppression(27_000, 10),
    "Scan of 500 steps": scan(500, 128),
    "scatter adding 200,000 rows": scatter(200_000, 64, "Identity(first)", 1),
    "the same, with each index repeated": scatter(200_000, 64, "Max(first, lowest)", 1),
    "the same, element by element": scatter(200_000, 64, "Identity(x)", 1),
    "causal attention of 8,192 tokens": Operator(
        "y = Attention<is_causal = 1>(x, x, x)", (1, 8, 8192, 64), bound_ms=2.3, opset=23
    ),
    **_PICTURES,
    **{f"{n}, channels last": replace(each, channels_last=True) for n, each in _PICTURES.items()},
}
