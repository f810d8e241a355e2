"""Which values each node reads and makes, since the provider's records only name the nodes."""

import argparse
import contextlib
from collections import ChainMap
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from ..._interrupt import scratch_folder
from .. import model, onnx_files
from ..report import UsageError, shape_text

# The bodies that it lies in, and its name. Two bodies may use one name for different values.
Value = tuple[str, ...]


@dataclass
class Wiring:
    reads: dict[str, list[Value]] = field(default_factory=dict)
    """By the node's name, as are `makes` and `ops`."""
    makes: dict[str, list[Value]] = field(default_factory=dict)
    ops: dict[str, str] = field(default_factory=dict)
    types: dict[Value, str] = field(default_factory=dict)
    weights: set[Value] = field(default_factory=set)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def add(self, graph: onnx.GraphProto) -> None:
        """Its nodes take the place of earlier ones of the same names."""
        self._add(graph, (), ChainMap())
        self.inputs = [each.name for each in graph.input if (each.name,) not in self.weights]
        self.outputs = [each.name for each in graph.output]

    def _add(
        self, graph: onnx.GraphProto, scope: Value, outer: ChainMap[str, Value]
    ) -> list[Value]:
        """Returns the graph's outputs."""
        own = [each.name for each in (*graph.input, *graph.initializer)]
        own += [name for node in graph.node for name in node.output]
        values = outer.new_child({name: (*scope, name) for name in own if name})
        for each in (*graph.value_info, *graph.input, *graph.output):
            if each.name in values and each.type.tensor_type.elem_type:
                self.types[values[each.name]] = _type_text(each.type.tensor_type)
        for tensor in graph.initializer:
            self.weights.add((*scope, tensor.name))
            self.types[*scope, tensor.name] = _name(tensor.data_type) + shape_text(tensor.dims)
        for node in graph.node:
            name = onnx_files.node_name(node)
            reads = [values[each] for each in node.input if each in values]
            for body in (each for each in node.attribute if each.HasField("g")):
                reads += self._add(body.g, (*scope, name, body.name), values)
            self.reads[name], self.ops[name] = reads, node.op_type
            self.makes[name] = [values[each] for each in node.output if each]
        return [values[each.name] for each in graph.output if each.name in values]


def _name(element: int) -> str:
    known = element in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(element)).lower() if known else "?"


def _type_text(tensor: onnx.TypeProto.Tensor) -> str:
    sizes = (
        d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim
    )
    return _name(tensor.elem_type) + (shape_text(sizes) if tensor.HasField("shape") else "")


def read(arguments: argparse.Namespace) -> Wiring:
    """That of the file, overlaid with that of the graph as ORT offers it to a provider.

    The second is the one to draw, but lacks the nodes that the CPU provider replaces by their
    definitions, and cannot be had of a model that this provider does not load.
    """
    wiring = Wiring()
    with contextlib.suppress(UsageError):  # An .ort file.
        wiring.add(onnx_files.read(arguments.model).graph)
    with scratch_folder() as folder, contextlib.suppress(UsageError):
        offered = Path(folder, "offered.onnx")
        model.save_as_offered(arguments, offered)
        wiring.add(onnx_files.read(offered).graph)
    return wiring
