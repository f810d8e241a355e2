"""A graph with its inputs and provider options, as plain data that is kept as JSON."""

import json
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

_VERSION = 1
_OTHER_DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 1}


@dataclass(frozen=True)
class Node:
    """`op` is `Name`, or `domain:Name`."""

    op: str
    inputs: list
    outputs: list
    attributes: dict = field(default_factory=dict)

    @property
    def reads(self):
        """Its inputs, and what its bodies take from the graph around them."""
        bodies = [value for value in self.attributes.values() if isinstance(value, Body)]
        return [name for name in self.inputs if name] + [n for b in bodies for n in b.captures]

    def proto(self):
        domain, _, name = self.op.rpartition(":")
        attributes = {key: _attribute(value) for key, value in self.attributes.items()}
        return helper.make_node(name, self.inputs, self.outputs, domain=domain, **attributes)


@dataclass(frozen=True)
class Body:
    """The graph inside an If, a Loop or a Scan. `inputs` maps names to a type, and a rank
    or a shape.
    """

    inputs: dict
    nodes: list
    outputs: list

    @property
    def captures(self):
        own = {*self.inputs, *(name for node in self.nodes for name in node.outputs)}
        return [name for node in self.nodes for name in node.reads if name not in own]


def _untyped(names):
    return [onnx.ValueInfoProto(name=name) for name in names]


def _attribute(value):
    if isinstance(value, Body):
        nodes = [node.proto() for node in value.nodes]
        inputs = [
            helper.make_tensor_value_info(
                name, onnx_type(dtype), axes if isinstance(axes, list) else [None] * axes
            )
            for name, (dtype, axes) in value.inputs.items()
        ]
        return helper.make_graph(nodes, "body", inputs, _untyped(value.outputs))
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def make_model(opset, nodes, inputs, outputs, constants):
    """`inputs` maps each name to its type and its declared shape."""
    graph = helper.make_graph(
        [node.proto() for node in nodes],
        "random",
        [helper.make_tensor_value_info(n, onnx_type(t), shape) for n, (t, shape) in inputs.items()],
        _untyped(outputs),
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid(*each) for each in {"": opset, **_OTHER_DOMAINS}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@dataclass(frozen=True)
class Case:
    """`feeds` holds the inputs of each run of one session.

    `axes` says how inputs declare their shapes. `static`: an axis is dynamic only if its size
    changes, and has one name wherever it occurs. `unnamed`: such an axis has no name. `named`:
    every axis longer than one is dynamic.
    """

    opset: int
    nodes: list
    constants: dict
    feeds: list
    outputs: list
    axes: str = "static"
    options: dict = field(default_factory=dict)
    ort_optimises: bool = False

    def _declare(self, sizes):
        fixed = len(set(sizes)) == 1
        if fixed and (self.axes != "named" or sizes[0] <= 1):
            return sizes[0]
        return None if self.axes == "unnamed" else "d" + "_".join(map(str, sizes))

    def proto(self):
        inputs = {}
        for name, array in self.feeds[0].items():
            axes = zip(*(feed[name].shape for feed in self.feeds), strict=True)
            inputs[name] = (array.dtype, [self._declare(sizes) for sizes in axes])
        return make_model(self.opset, self.nodes, inputs, self.outputs, self.constants)

    def pruned(self):
        """Drop whatever no output depends on."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.insert(0, node)
                needed.update(node.reads)

        def keep(tensors):
            return {name: array for name, array in tensors.items() if name in needed}

        feeds = [keep(feed) for feed in self.feeds]
        return replace(self, nodes=nodes, constants=keep(self.constants), feeds=feeds)

    def to_json(self, **notes):
        """One line for each field, node and run, so that a person can read it."""

        def text(value):
            return json.dumps(value, default=_encode)

        def block(value):
            if value and isinstance(value, list) and isinstance(value[0], dict):
                return "[\n  " + ",\n  ".join(map(text, value)) + "\n ]"
            return text(value)

        fields = {"version": _VERSION, "notes": notes, **asdict(self)}
        return "{\n" + ",\n".join(f" {text(k)}: {block(v)}" for k, v in fields.items()) + "\n}\n"

    @staticmethod
    def from_json(text):
        fields = json.loads(text, object_hook=_decode)
        del fields["notes"]
        if fields.pop("version") != _VERSION:
            raise ValueError(f"the case is not of version {_VERSION}")
        return Case(**fields)


def _encode(array):
    # The shortest decimal that reads back as the same value of the array's own type.
    is_float = array.dtype.kind == "f"
    values = [float(str(each)) for each in array.ravel()] if is_float else array.ravel().tolist()
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def _decode(fields):
    if fields.keys() == {"op", "inputs", "outputs", "attributes"}:
        return Node(**fields)
    if fields.keys() == {"inputs", "nodes", "outputs"}:
        return Body(**fields)
    if fields.keys() != {"dtype", "shape", "values"}:
        return fields
    return np.array(fields["values"], fields["dtype"]).reshape(fields["shape"])
