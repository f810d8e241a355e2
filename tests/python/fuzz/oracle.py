"""What a graph should give, and whether that is well enough defined to test.

Nodes run one at a time on ORT's CPU provider, with f16 widened to f32. Beside each value run its
shadows: copies to which every inexact node has added the error that a correct device may make. A
node whose shadows stray near the tolerance, or differ at all in an integer or a shape, is
ill-conditioned, and the generator draws another. So tolerances stay those of the operator tests.
"""

from dataclasses import dataclass, replace

import numpy as np
import onnxruntime as ort

from .case import Node, make_model, onnx_type

F16, F32 = np.dtype(np.float16), np.dtype(np.float32)

# (rtol, atol), as in harness.py.
TOLERANCES = {F32: (1e-3, 1e-4), F16: (2e-3, 1e-3)}
# The share of the tolerance that shadows may use. Those of f16 carry its worst rounding.
_MARGINS = {F32: 0.25, F16: 0.7}
_F32_ERROR = 1e-6
_F16_ERROR = 2.0**-11
_LARGEST_VALUE = 1e4
_MOST_ELEMENTS = 40_000


def names(text):
    return text.split()


# These only move or choose values, so ties and whole numbers survive them.
_EXACT = names(
    """Abs Ceil CenterCropPad Clip Compress Concat ConstantOfShape DepthToSpace Dropout Expand
    EyeLike Flatten Floor Gather GatherElements GatherND GlobalMaxPool Identity Max MaxPool Min Neg
    OneHot Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Round Sign Slice SpaceToDepth Split
    Squeeze TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Where Hardmax
    MaxUnpool"""
)
# The error of these is relative to the result; that of all others, to the operands too.
_RELATIVE = names("Add Sub Mul Div Sqrt Reciprocal Exp Cast CastLike LeakyRelu PRelu")
# These round a quotient, or subtract a mean and divide by what is left, out of the shadows' sight.
_SENSITIVE_INSIDE = names(
    """Mod QuantizeLinear DynamicQuantizeLinear LayerNormalization InstanceNormalization GridSample
    GroupNormalization MeanVarianceNormalization Tan com.microsoft:SkipLayerNormalization
    com.microsoft:QuantizeLinear com.microsoft:DynamicQuantizeMatMul"""
)
# What other operators make of NaN and infinity varies between the CPU's own code paths.
_DEFINED_BEYOND_REALS = names(
    """Abs Add Ceil CenterCropPad Compress Concat DepthToSpace Div Equal Exp Expand Flatten Floor
    Gather GatherElements GatherND Greater GreaterOrEqual Identity IsInf IsNaN Less LessOrEqual
    MatMul Max Min Mul Neg Pad ReduceMean ReduceSum Reshape ReverseSequence Round Shape Size Slice
    SpaceToDepth Split Sqrt Squeeze Sub Sum Tile Transpose Trilu Unsqueeze Where"""
)


class Rejected(Exception):
    """The node is invalid, or its result is no fair test."""


@dataclass(frozen=True)
class Value:
    """`copies[run]` is the value followed by its shadows."""

    name: str
    dtype: np.dtype
    copies: list

    @property
    def runs(self):
        return [copies[0] for copies in self.copies]

    @property
    def dims(self):
        """For each axis, its size in each run."""
        return list(zip(*(array.shape for array in self.runs), strict=True))

    @property
    def rank(self):
        return self.copies[0][0].ndim

    def within(self, low, high):
        return all(((array >= low) & (array <= high)).all() for array in self.runs)


def widen(array):
    return array.astype(F32) if getattr(array, "dtype", None) == F16 else array


def widen_node(node):
    attributes = {key: widen(value) for key, value in node.attributes.items()}
    for key in ("to", "dtype"):
        if attributes.get(key) == onnx_type(F16):
            attributes[key] = onnx_type(F32)
    return replace(node, attributes=attributes)


def excess(ours, reference, dtype):
    """Each element's error as a share of its tolerance. Any error in an integer is infinite."""
    if dtype not in TOLERANCES:
        return np.where(ours == reference, 0.0, np.inf)
    rtol, atol = TOLERANCES[dtype]
    with np.errstate(all="ignore"):
        share = np.abs(ours.astype(float) - reference) / (atol + rtol * np.abs(reference))
    alike = (ours == reference) | (np.isnan(ours) & np.isnan(reference))
    return np.where(alike, 0.0, np.where(np.isnan(share), np.inf, share))


def cpu_session(model, optimise=False):
    settings = session_options(optimise)
    return ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])


def session_options(optimise):
    ort.set_default_logger_severity(4)
    settings = ort.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = 1
    if not optimise:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return settings


def _is_f16(node, operands):
    """Whether the node's floating-point results are f16 before they are widened."""
    for key in ("to", "dtype"):
        if key in node.attributes:
            return node.attributes[key] == onnx_type(F16)
    if node.op == "ConstantOfShape":
        return node.attributes["value"].dtype == F16
    floats = [value.dtype for value in operands if value.dtype.kind == "f"]
    return bool(floats) and floats[-1 if node.op == "CastLike" else 0] == F16


class Oracle:
    def __init__(self, opset, pairs=1):
        """Shadows come in pairs with opposite errors, so that one of them crosses any near step."""
        self.opset = opset
        self.pairs = pairs
        self.rng = np.random.default_rng(0)
        self.values = {}

    def define(self, name, arrays):
        copies = [[widen(array)] * (1 + 2 * self.pairs) for array in arrays]
        self.values[name] = Value(name, arrays[0].dtype, copies)
        return self.values[name]

    def evaluate(self, node):
        """Define the node's outputs, or raise Rejected."""
        operands = [self.values[name] for name in node.reads]
        if node.op == "Equal" and operands[0].dtype.kind == "f":
            # No shadow lands on the other operand, as a rounded value may. But it crosses it.
            self.evaluate(Node("Less", node.inputs, node.outputs))
        special = any(not np.isfinite(array).all() for value in operands for array in value.runs)
        # The sign of a zero is not compared, and here it would be that of an infinity.
        by_zero = node.op == "Div" and not all(array.all() for array in operands[1].runs)
        if special and (by_zero or node.op not in _DEFINED_BEYOND_REALS):
            raise Rejected(f"{node.op} is given NaN or infinity")
        results = self._run(node, operands)
        outputs = []
        for index, name in enumerate(node.outputs):
            copies = [[each[index] for each in run] for run in results]
            dtype = copies[0][0].dtype
            dtype = F16 if dtype == F32 and _is_f16(node, operands) else dtype
            _require_plain(copies, special)
            if dtype.kind == "f" and node.op not in _EXACT:
                for run, each in enumerate(copies):
                    relative = node.op in _RELATIVE
                    floor = 0 if relative else _largest(v.copies[run][0] for v in operands)
                    copies[run] = self._disturb(each, dtype, floor)
            _require_conditioned(copies, dtype)
            outputs.append(Value(name, dtype, copies))
        self.values |= {value.name: value for value in outputs}
        return outputs

    def _run(self, node, operands):
        given = {value.name: value.copies for value in operands}
        if node.op in _SENSITIVE_INSIDE:
            value = operands[1 if node.op == "GridSample" else 0]
            if value.dtype.kind == "f":
                given[value.name] = [self._disturb(each, F32, 0) for each in value.copies]
        inputs = {name: (copies[0][0].dtype, None) for name, copies in given.items()}
        try:
            model = make_model(self.opset, [widen_node(node)], inputs, node.outputs, {})
            session = cpu_session(model)
            return [
                [
                    session.run(None, {name: copies[run][copy] for name, copies in given.items()})
                    for copy in range(1 + 2 * self.pairs)
                ]
                for run in range(len(operands[0].copies))
            ]
        except Exception as error:  # ORT's exceptions share no narrower base.
            raise Rejected(f"the CPU provider refuses {node.op}: {error}") from error

    def _disturb(self, copies, dtype, floor):
        value, *shadows = copies
        size = np.abs(_finite(value))
        bound = _F32_ERROR * (size + floor)
        if dtype == F16:
            # Half of the last place, which stops shrinking among the subnormal numbers.
            bound = bound + _F16_ERROR * np.where(value == 0, 0, np.maximum(size, 2**-14))
        disturbed = [value]
        for first, second in zip(shadows[::2], shadows[1::2], strict=True):
            draw = self.rng.uniform(-0.25, 0.25, value.shape)
            error = bound * (draw + np.copysign(0.75, draw))
            disturbed += [np.asarray(first + error, F32), np.asarray(second - error, F32)]
        return disturbed


def _finite(array):
    return np.nan_to_num(array, posinf=0, neginf=0)


def _largest(arrays):
    floats = (_finite(a) for a in arrays if a.dtype.kind == "f" and a.size)
    return max((np.abs(a).max() for a in floats), default=0)


def _require_plain(copies, special):
    """With `special`, an operand has NaN or infinity, and so may the result."""
    for value, *shadows in copies:
        if value.ndim != copies[0][0].ndim or any(each.shape != value.shape for each in shadows):
            raise Rejected("the shape is unstable")
        if value.size > _MOST_ELEMENTS:
            raise Rejected("the result is too large")
        sizes = np.abs(_finite(value) if special else value) if value.dtype.kind == "f" else 0
        if not np.all(sizes <= _LARGEST_VALUE):
            raise Rejected("the result is huge or not finite")


def _require_conditioned(copies, dtype):
    for value, *shadows in copies:
        if shadows and (excess(np.stack(shadows), value, dtype) > _MARGINS.get(dtype, 0)).any():
            raise Rejected("ill-conditioned")


def evaluate(case, pairs=1):
    """Every value of the case by name. Raises Rejected."""
    oracle = Oracle(case.opset, pairs)
    for name, array in case.constants.items():
        oracle.define(name, [array] * len(case.feeds))
    for name in case.feeds[0]:
        oracle.define(name, [feed[name] for feed in case.feeds])
    for node in case.nodes:
        oracle.evaluate(node)
    return oracle.values
