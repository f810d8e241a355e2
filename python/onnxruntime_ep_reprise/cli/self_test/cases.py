"""One small model for each family of kernels, and for each way in which a family computes."""

import re
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..tensors import Tensor


@dataclass(frozen=True)
class Case:
    """Models are in ONNX's text format, with `real` for float or float16.

    An operand whose name starts with w is a weight. Axes named n have 96 places.
    """

    name: str
    operands: str
    results: str
    nodes: str
    has_half_form: bool = True

    def build(self, half: bool, reference: bool = False) -> tuple[bytes, dict[str, Tensor]]:
        """The model and its inputs. The reference of a float16 model has its values in float."""
        text = f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
            case ({self.operands}) => ({self.results}) {{ {self.nodes} }}"""
        real = "float16" if half and not reference else "float"
        model = onnx.parser.parse_model(re.sub(r"\breal\b", real, text))
        random, feeds = np.random.default_rng(0), {}
        for operand in list(model.graph.input):
            values = _draw(random, operand, half)
            if operand.name.startswith("w"):
                model.graph.initializer.append(numpy_helper.from_array(values, operand.name))
                model.graph.input.remove(operand)
            else:
                feeds[operand.name] = values
        return model.SerializeToString(), feeds


def _draw(random: np.random.Generator, operand: onnx.ValueInfoProto, half: bool) -> Tensor:
    tensor = operand.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    shape = [axis.dim_value or 96 for axis in tensor.shape.dim]
    values: Tensor
    if dtype.kind == "b":
        values = random.random(shape) < 0.7
    elif dtype.kind == "f":
        values = random.normal(0, 0.1 if operand.name.startswith("w") else 1, shape)
        values = values.astype(np.float16 if half else dtype)
    else:
        values = random.integers(np.iinfo(dtype).min // 4, np.iinfo(dtype).max // 4, shape)
    return values.astype(dtype)


def _attention(name: str, queries: int, keys: int) -> Case:
    return Case(
        name,
        f"real[1, {queries}, 128] q, real[1, {keys}, 128] k, real[1, {keys}, 128] v",
        f"real[1, {queries}, 128] y",
        "y = com.microsoft.MultiHeadAttention <num_heads = 2, "
        f"unidirectional = {int(queries == keys)}> (q, k, v)",
    )


def _four_bits(name: str, rows: int) -> Case:
    return Case(
        name,
        f"real[{rows}, 512] x, uint8[128, 16, 16] w, real[2048] w_scales",
        f"real[{rows}, 128] y",
        "y = com.microsoft.MatMulNBits <K = 512, N = 128, bits = 4, block_size = 32> "
        "(x, w, w_scales)",
    )


CASES = (
    Case(
        "element-wise",
        "real[n, 37] x, real[37] w",
        "real[37, n] y",
        "a = Add(x, w) b = Erf(a) c = Sigmoid(x) d = Mul(b, c) y = Transpose(d)",
    ),
    Case(
        "infinity and NaN",
        "real[500] x",
        "bool[500] nan, bool[500] infinite",
        "r = Relu(x) zero_by_zero = Div(r, r) nan = IsNaN(zero_by_zero) "
        "by_zero = Div(x, r) infinite = IsInf(by_zero)",
    ),
    Case(
        "64-bit integers",
        "int64[300] a, int64[300] b, uint8[300] c",
        "int64[300] y",
        "s = Sub(a, b) d = Cast <to = 7> (c) y = Add(s, d)",
        has_half_form=False,
    ),
    Case(
        "reductions",
        "real[n, 1000] x",
        "real[n, 1] rows, real[1, 1000] columns",
        "first = Constant <value_ints = [0]> () last = Constant <value_ints = [1]> () "
        "rows = ReduceSum(x, last) columns = ReduceMax(x, first)",
    ),
    Case("softmax", "real[n, 700] x", "real[n, 700] y", "y = Softmax(x)"),
    Case(
        "layer norm",
        "real[n, 384] x, real[384] w, real[384] w_bias",
        "real[n, 384] y",
        "y = LayerNormalization(x, w, w_bias)",
    ),
    Case(
        "GEMM",
        "real[n, 200] x, real[200, 136] w",
        "real[n, 136] y",
        "p = MatMul(x, w) y = Tanh(p)",
    ),
    Case(
        "split-K GEMM",
        "real[16, 16384] x, real[16384, 16] w",
        "real[16, 16] y",
        "y = MatMul(x, w)",
    ),
    Case(
        "int8 GEMM",
        "uint8[48, 96] x, int8[96, 40] w",
        "int32[48, 40] y",
        "y = MatMulInteger(x, w)",
        has_half_form=False,
    ),
    _four_bits("4-bit GEMM", 48),
    Case("GEMV", "real[2, 640] x, real[640, 96] w", "real[2, 96] y", "y = MatMul(x, w)"),
    _four_bits("4-bit GEMV", 1),
    Case(
        "convolution",
        "real[1, 16, 19, 19] x, real[32, 16, 3, 3] w",
        "real[1, 32, 19, 19] y",
        "y = Conv <pads = [1, 1, 1, 1]> (x, w)",
    ),
    Case(
        "depthwise convolution",
        "real[1, 32, 19, 19] x, real[32, 1, 3, 3] w",
        "real[1, 32, 19, 19] y",
        "y = Conv <group = 32, pads = [1, 1, 1, 1]> (x, w)",
    ),
    _attention("flash attention", 80, 80),
    _attention("flash-decoding", 1, 1500),
    Case(
        "linear attention",
        "real[1, n, 64] q, real[1, 96, 64] w_keys, real[1, n, 64] v, real[1, n, 2] gates",
        "real[1, n, 64] y, real[1, 2, 32, 32] state",
        "rate = Sigmoid(gates) decay = Neg(rate) y, state = com.microsoft.LinearAttention "
        '<q_num_heads = 2, kv_num_heads = 2> (q, w_keys, v, "", decay, rate)',
    ),
    Case(
        "scatter",
        "real[50, 16] x, real[3, 16] rows",
        "real[50, 16] y",
        "at = Constant <value = int64[3, 1] {7, 0, 42}> () y = ScatterND(x, at, rows)",
    ),
    Case(
        "LSTM",
        "real[3, n, 8] x, real[2, 512, 8] w, real[2, 512, 128] wr",
        "real[3, 2, n, 128] y",
        'y = LSTM <hidden_size = 128, direction = "bidirectional"> (x, w, wr)',
    ),
    Case(
        "small GRU",
        "real[n, 2, 8] x, real[1, 60, 8] w, real[1, 60, 20] wr",
        "real[n, 1, 2, 20] y",
        "y = GRU <hidden_size = 20> (x, w, wr)",
    ),
    Case(
        "scan",
        "real[5, 3000] x",
        "real[5, 3000] y",
        "axis = Constant <value_int = 1> () y = CumSum(x, axis)",
    ),
    Case(
        "sort",
        "real[3, 900] x",
        "real[3, 200] y, int64[3, 200] at",
        "k = Constant <value_ints = [200]> () y, at = TopK(x, k)",
        has_half_form=False,
    ),
    Case(
        "search",
        "bool[40, 30] x",
        "int64[2, found] y",
        "y = NonZero(x)",
        has_half_form=False,
    ),
    Case(
        "non-max suppression",
        "real[1, 300, 4] boxes, real[1, 2, 300] scores",
        "int64[kept, 3] y",
        "most = Constant <value_ints = [40]> () overlap = Constant <value_floats = [0.4]> () "
        "y = NonMaxSuppression(boxes, scores, most, overlap)",
        has_half_form=False,
    ),
    Case(
        "non-max suppression by blocks",
        "real[1, 900, 4] boxes, real[1, 1, 900] scores",
        "int64[kept, 3] y",
        "most = Constant <value_ints = [900]> () overlap = Constant <value_floats = [0.4]> () "
        "y = NonMaxSuppression(boxes, scores, most, overlap)",
        has_half_form=False,
    ),
)
