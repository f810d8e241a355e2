"""Cuts a model into smaller ones."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import external_data_helper, helper, numpy_helper

from . import onnx_files
from .report import Record
from .tensors import Tensor

_HALF = onnx.TensorProto.FLOAT16
_FLOATS = (_HALF, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
# From this version on, an initializer need not be listed among the inputs.
_LEAST_IR_VERSION = 4


def reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its bodies take from the graph around them."""
    names: list[str] = []
    own: set[str] = set()
    for body in onnx_files.bodies(node):
        names += [name for inner in body.node for name in inner.input]
        names += [output.name for output in body.output]
        own.update(name for inner in body.node for name in inner.output)
        own.update(value.name for value in body.input)
        own.update(tensor.name for tensor in body.initializer)
    names = [*node.input, *(name for name in names if name not in own)]
    return [name for name in dict.fromkeys(names) if name]


def _in_order(nodes: list[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """As near to the file's order as can be. ORT takes files whose nodes are not sorted."""
    made = {name for node in nodes for name in node.output}
    readers: defaultdict[str, list[int]] = defaultdict(list)
    awaited = [0] * len(nodes)
    for number, node in enumerate(nodes):
        for name in made.intersection(reads(node)):
            readers[name].append(number)
            awaited[number] += 1
    ready = [number for number, count in enumerate(awaited) if count == 0]
    order = []
    while ready:
        order.append(nodes[heapq.heappop(ready)])
        for reader in (reader for name in order[-1].output for reader in readers[name]):
            awaited[reader] -= 1
            if awaited[reader] == 0:
                heapq.heappush(ready, reader)
    return order


@dataclass(frozen=True)
class Piece:
    proto: onnx.ModelProto
    feeds: dict[str, Tensor]


class Whole:
    """A model that ORT has loaded. Nodes go by their place in `nodes`."""

    def __init__(self, path: Path) -> None:
        self._proto = onnx_files.read(path)
        self.folder = onnx_files.follow_links(self._proto, path.parent)
        graph = self._proto.graph
        self.nodes = _in_order(list(graph.node))
        self.outputs = [output.name for output in graph.output]
        self._producers = {n: i for i, node in enumerate(self.nodes) for n in node.output if n}
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._declared = {v.name: v for v in (*graph.value_info, *graph.output, *graph.input)}

    def uses_float16(self) -> bool:
        graph = self._proto.graph
        nodes = [node for each in onnx_files.graphs(graph) for node in each.node]
        return (
            any(value.type.tensor_type.elem_type == _HALF for value in graph.input)
            or any(tensor.data_type == _HALF for tensor in onnx_files.tensors(graph))
            or any(a.name == "to" and a.i == _HALF for node in nodes for a in node.attribute)
        )

    def input_shapes(self) -> dict[str, list[int | str | None]]:
        return {
            value.name: [
                size.dim_value if size.HasField("dim_value") else size.dim_param or None
                for size in value.type.tensor_type.shape.dim
            ]
            for value in self._proto.graph.input
        }

    def name(self, number: int) -> str:
        return onnx_files.node_name(self.nodes[number])

    def identify(self, number: int) -> Record:
        return {"node": self.name(number), "op": self.nodes[number].op_type}

    def made_by(self, numbers: Iterable[int]) -> list[str]:
        return [name for number in numbers for name in self.nodes[number].output if name]

    def weight(self, name: str) -> Tensor | None:
        if name not in self._weights:
            return None
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self._weights[name])  # Reading external data changes the message.
        return numpy_helper.to_array(tensor, str(self.folder))

    def float_weight(self, name: str) -> Tensor | None:
        is_float = name in self._weights and self._weights[name].data_type in _FLOATS
        return self.weight(name) if is_float else None

    def lineage(self, number: int, size: int, known: Collection[str]) -> list[int]:
        """The node and its nearest ancestors, `size` in all.

        Beyond those come the Constant nodes that they read, and whatever makes a value that is
        not `known` and so cannot be an input.
        """
        chosen: set[int] = set()
        pending = [(-number, True)]
        while pending:
            at, required = heapq.heappop(pending)
            if -at in chosen or not (required or len(chosen) < size):
                continue
            chosen.add(-at)
            for name in filter(self._producers.__contains__, reads(self.nodes[-at])):
                maker = self._producers[name]
                is_constant = self.nodes[maker].op_type == "Constant"
                heapq.heappush(pending, (-maker, is_constant or name not in known))
        return sorted(chosen)

    def cut(
        self,
        numbers: Iterable[int],
        outputs: Iterable[str],
        values: Mapping[str, Tensor],
        shapes: Mapping[str, list[int | str | None]],
    ) -> Piece:
        """What the nodes read from others comes from `values`, and is declared as in `shapes`."""
        nodes = [self.nodes[number] for number in numbers]
        made = dict.fromkeys(name for node in nodes for name in node.output)
        taken = dict.fromkeys(name for node in nodes for name in reads(node) if name not in made)
        feeds = {name: values[name] for name in taken if name in values}
        inputs = [self._input(name, tensor, shapes.get(name)) for name, tensor in feeds.items()]
        wanted = dict.fromkeys(outputs)
        source = self._proto
        proto = onnx.ModelProto(
            ir_version=max(source.ir_version, _LEAST_IR_VERSION),
            opset_import=source.opset_import,
            functions=source.functions,
        )
        graph = proto.graph
        graph.name = "piece"
        graph.node.extend(nodes)
        graph.input.extend(inputs)
        graph.output.extend(self._declared.get(n, onnx.ValueInfoProto(name=n)) for n in wanted)
        graph.value_info.extend(
            self._declared[n] for n in made if n in self._declared and n not in wanted
        )
        graph.initializer.extend(
            self._weights[name] for name in taken if name in self._weights and name not in feeds
        )
        sparse = source.graph.sparse_initializer
        graph.sparse_initializer.extend(each for each in sparse if each.values.name in taken)
        return Piece(proto, feeds)

    def _input(
        self, name: str, tensor: Tensor, shape: list[int | str | None] | None
    ) -> onnx.ValueInfoProto:
        # A kernel for a dynamic size is another kernel, so what was dynamic stays so.
        sizes = shape if shape is not None and len(shape) == tensor.ndim else [None] * tensor.ndim
        dtype = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(name, dtype, sizes)

    def in_float32(self, number: int, operands: Mapping[str, Tensor]) -> Piece:
        """The node alone, with float32 wherever its operands or its `to` have float16."""
        wide = {n: t.astype("float32") if t.dtype == "float16" else t for n, t in operands.items()}
        piece = self.cut([number], self.made_by([number]), wide, {})
        for output in piece.proto.graph.output:
            output.ClearField("type")
        for attribute in piece.proto.graph.node[0].attribute:
            if attribute.name == "to" and attribute.i == _HALF:
                attribute.i = onnx.TensorProto.FLOAT
        return piece

    def self_contained(self, piece: Piece, results: Mapping[str, Tensor]) -> bytes:
        """The piece with its weights inside, and the outputs' types, which ONNX's checker wants."""
        proto = onnx.ModelProto()
        proto.CopyFrom(piece.proto)
        external_data_helper.load_external_data_for_model(proto, str(self.folder))
        for output in proto.graph.output:
            output.CopyFrom(self._input(output.name, results[output.name], None))
        return bytes(proto.SerializeToString())
