"""Evaluates a model's nodes one at a time in float64, on any operands."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from .. import model, onnx_files, pieces
from ..comparison import HALF_TOLERANCE
from ..pieces import Whole
from ..tensors import Tensor
from .errors import worst_error
from .operators import Conv, Erf

Values = Mapping[str, Tensor]
Kernel = Callable[[Values], dict[str, Tensor]]

RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike"}
RANDOM |= {"RandomUniform", "RandomUniformLike"}
_FLOATS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)
# ONNX's reference has these as loops in Python, which take minutes on a real tensor.
_LOOPS = {"AveragePool", "Col2Im", "ConvTranspose", "DeformConv", "GridSample", "LRN", "LpPool"}
_LOOPS |= {"Loop", "MaxPool", "Resize", "RoiAlign", "Scan", "Upsample"}
_MOST_LOOPED_ELEMENTS = 4096


def _cast(tensor: Tensor, dtype: Any) -> Tensor:
    with np.errstate(over="ignore"):
        return tensor.astype(dtype, copy=False) if tensor.dtype.kind == "f" else tensor


class Evaluator:
    """The CPU provider has float64 kernels for some operators, and ONNX's reference for most."""

    def __init__(self, whole: Whole, trace: Values) -> None:
        """`trace` has the CPU provider's values, which give the types and the first operands."""
        self._whole, self._trace = whole, trace
        self._weight = cache(whole.float_weight)
        self._kernels: dict[int, Kernel] = {}
        self.in_float32: set[int] = set()
        """The nodes for which neither has one."""
        self._parts = {
            number: whole.lineage(number, 1, trace)
            for number, node in enumerate(whole.nodes)
            if node.op_type != "Constant" and self.outputs(number)
        }
        self.numbers = list(self._parts)
        self.reads = {number: self._reads(parts) for number, parts in self._parts.items()}

    def _reads(self, parts: Collection[int]) -> list[str]:
        own = set(self._whole.made_by(parts))
        names = dict.fromkeys(n for part in parts for n in pieces.reads(self._whole.nodes[part]))
        return [
            n for n in names if n not in own and (n in self._trace or self._weight(n) is not None)
        ]

    def operator(self, number: int) -> str:
        return str(self._whole.nodes[number].op_type)

    def outputs(self, number: int) -> list[str]:
        return [name for name in self._whole.made_by([number]) if name in self._trace]

    def operands(self, number: int, values: Values) -> dict[str, Tensor]:
        """What `values` lacks is a weight, or is as on the CPU."""
        found = (values.get(n, self._trace.get(n, self._weight(n))) for n in self.reads[number])
        return {n: t for n, t in zip(self.reads[number], found, strict=True) if t is not None}

    def run(self, number: int, operands: Values) -> dict[str, Tensor]:
        if self._whole.nodes[number].op_type in RANDOM:
            results = {name: self._trace[name] for name in self.outputs(number)}
        else:
            if number not in self._kernels:
                self._kernels[number] = self._best_kernel(number)
            with self._blaming(number):
                results = self._kernels[number](operands)
        return {name: _cast(np.asarray(tensor), np.float64) for name, tensor in results.items()}

    def run_as_written(self, number: int, operands: Values) -> dict[str, Tensor]:
        """On the CPU provider, in the model's own types."""
        with self._blaming(number):
            return self._kernel(number, None)(operands)

    def _blaming(self, number: int) -> Any:
        return model.ort_errors(f"cannot evaluate node '{self._whole.name(number)}'")

    def _best_kernel(self, number: int) -> Kernel:
        sample = self.operands(number, {})

        def attempt(dtype: Any, by_onnx: bool = False) -> tuple[Kernel, Values] | None:
            try:
                kernel = self._kernel(number, dtype, by_onnx)
                return kernel, kernel(sample)
            except Exception:  # Neither's exceptions share a narrower base.
                return None

        if wide := attempt(np.float64):
            return wide[0]
        with self._blaming(number):
            single = attempt(np.float32)
            kernel = single[0] if single else self._kernel(number, None)
            expected = single[1] if single else kernel(sample)
        # Where the two read ONNX differently, the model was made for ORT's reading.
        wide = None if self._is_slow(number, sample) else attempt(np.float64, by_onnx=True)
        if wide and worst_error(expected, wide[1], expected) <= HALF_TOLERANCE:
            return wide[0]
        if any(tensor.dtype.kind == "f" for tensor in (*sample.values(), *expected.values())):
            self.in_float32.add(number)
        return kernel

    def _is_slow(self, number: int, operands: Values) -> bool:
        node = self._whole.nodes[number]
        inner = (each for body in onnx_files.bodies(node) for each in body.node)
        tensors = (*operands.values(), *(self._trace[name] for name in self.outputs(number)))
        return any(each.op_type in _LOOPS for each in (node, *inner)) and any(
            tensor.size > _MOST_LOOPED_ELEMENTS for tensor in tensors
        )

    def _kernel(self, number: int, dtype: Any, by_onnx: bool = False) -> Kernel:
        """A `dtype` of None keeps the model's types."""
        sample, outputs = self.operands(number, {}), self.outputs(number)
        types = {name: dtype or tensor.dtype for name, tensor in sample.items()}
        # Only the type and the rank of an operand go into the piece.
        stand_ins = {
            n: _cast(np.empty((0,) * t.ndim, t.dtype), types[n]) for n, t in sample.items()
        }
        proto = self._whole.cut(self._parts[number], outputs, stand_ins, {}).proto
        onnx.external_data_helper.load_external_data_for_model(proto, str(self._whole.folder))
        if dtype:
            _widen(proto, dtype)
        session = ReferenceEvaluator(proto, new_ops=[Conv, Erf]) if by_onnx else _on_cpu(proto)

        def kernel(operands: Values) -> dict[str, Tensor]:
            feeds = {name: _cast(tensor, types[name]) for name, tensor in operands.items()}
            with np.errstate(all="ignore"):
                results = session.run(outputs, feeds)
            return dict(zip(outputs, map(np.asarray, results), strict=True))

        return kernel


def _on_cpu(proto: onnx.ModelProto) -> Any:
    import onnxruntime as ort

    # There is a session for each node, so none may keep threads or memory.
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.enable_cpu_mem_arena = settings.enable_mem_pattern = False
    settings.log_severity_level = model.LOG_FATAL
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = proto.SerializeToString()
    return ort.InferenceSession(content, settings, [model.CPU], enable_fallback=False)


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from (each for body in onnx_files.bodies(node) for each in body.node)


def _widen(proto: onnx.ModelProto, dtype: Any) -> None:
    """Gives every float of the model that type."""
    wide = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graphs = list(onnx_files.graphs(proto.graph))
    nodes = _all_nodes([*proto.graph.node, *(n for f in proto.functions for n in f.node)])
    attributes = [attribute for node in nodes for attribute in node.attribute]
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i in _FLOATS:
            attribute.i = wide
        elif attribute.name in ("value_float", "value_floats") and not attribute.ref_attr_name:
            tensor = numpy_helper.from_array(np.array(helper.get_attribute_value(attribute), dtype))
            attribute.CopyFrom(helper.make_attribute("value", tensor))
    for tensor in (*(t for g in graphs for t in g.initializer), *(a.t for a in attributes)):
        if tensor.data_type in _FLOATS:
            array = numpy_helper.to_array(tensor).astype(dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    for graph in graphs:
        graph.ClearField("value_info")
        for value in (*graph.input, *graph.output):
            if value.type.tensor_type.elem_type in _FLOATS:
                value.type.tensor_type.elem_type = wide
