"""Reads an ONNX file's structure, without its external data."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx

from .report import UsageError

# Every writer puts ir_version first, and this is its tag.
_FIRST_BYTE = b"\x08"


def read(path: Path) -> onnx.ModelProto:
    content = path.read_bytes()
    try:
        proto = onnx.load_model_from_string(content)
        if proto.HasField("graph") and proto.opset_import:
            return proto
    except Exception:  # protobuf's errors share no narrower base.
        pass
    if content.startswith(_FIRST_BYTE):
        raise UsageError(f"{path} is cut off or damaged: it has {len(content)} bytes")
    raise UsageError(f"{path} is not an ONNX model")


def node_name(node: onnx.NodeProto) -> str:
    """The provider names an unnamed node in the same way."""
    return node.name or f"{node.op_type}_{next(filter(None, node.output), '')}"


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies inside it at any depth."""
    yield graph
    for node in graph.node:
        yield from bodies(node)


def bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from graphs(attribute.g)


def tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    for each in graphs(graph):
        yield from each.initializer
        yield from (a.t for node in each.node for a in node.attribute if a.HasField("t"))


def external_data(proto: onnx.ModelProto) -> dict[str, int]:
    """The files that hold its weights, relative to its folder, and the least size of each."""
    sizes: dict[str, int] = {}
    for tensor in tensors(proto.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            parts = (entries.get(key, "") for key in ("offset", "length"))
            end = sum(int(part) for part in parts if part.isdecimal())
            name = entries.get("location", "")
            sizes[name] = max(sizes.get(name, 0), end)
    return dict.fromkeys(_context_files(proto.graph), 0) | sizes


def _context_files(graph: onnx.GraphProto) -> Iterator[str]:
    """Those that a compiled model keeps beside it."""
    for node in (node for each in graphs(graph) for node in each.node):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        mode, context = attributes.get("embed_mode"), attributes.get("ep_cache_context")
        if node.op_type == "EPContext" and mode and mode.i == 0 and context and context.s:
            yield context.s.decode(errors="replace")


def follow_links(proto: onnx.ModelProto, folder: Path) -> Path:
    """Names the external data by its real files, and returns the folder that they are named from.

    ONNX Runtime follows the links of Hugging Face's cache only for a model given by its path.
    """
    real = {name: (folder / name).resolve() for name in external_data(proto)}
    if real:
        folder = Path(os.path.commonpath([file.parent for file in real.values()]))
    for tensor in tensors(proto.graph):
        for entry in tensor.external_data:
            if entry.key == "location" and entry.value in real:
                entry.value = real[entry.value].relative_to(folder).as_posix()
    return folder
