"""Writes compiled models, and takes them apart as docs/start-up.md describes them."""

import json
from pathlib import Path

import onnx
import onnxruntime as ort
import xxhash

from graphs import BOOL, Graph, exactly, ints, normal, weights
from harness import open_session


def with_entries(**entries):
    settings = ort.SessionOptions()
    for key, value in entries.items():
        settings.add_session_config_entry(f"ep.context_{key}", str(value))
    return settings


def compile_model(model, path, embed=False, **options):
    settings = with_entries(enable=1, file_path=path, embed_mode=int(embed))
    open_session(model, settings=settings, **options)
    return path


def layers(rows="rows"):
    """It has a large weight that is transposed, a small one, and one that is folded."""
    return Graph(
        """h = Gemm <transB = 1> (x, w, b)
           g = Gelu(h)
           s = Sqrt(k)
           z = Mul(g, s)
           y = Reshape(z, shape)""",
        x=normal(rows, 520),
        w=weights(512, 520, fan_in=520),
        b=weights(512, fan_in=1),
        k=(ints(*range(512)) + 1).astype("float32") / 512,
        shape=ints(-1, 2, 256),
    )


def branches_and_steps():
    return Graph(
        """z = Loop(n, "", x) <body =
             step (int64 i, bool go, float[2, 4] h) => (bool on, float[2, 4] o) {
               on = Identity(go)
               p = MatMul(h, w)
               o = LeakyRelu <alpha = 0.25> (p) }>
           y = If(c) <then_branch = a () => (float[2, 4] t) { t = Neg(z) },
                      else_branch = b () => (float[2, 4] e) { e = Abs(z) }>""",
        x=normal(2, 4),
        c=exactly(True, BOOL),
        n=ints(3),
        w=weights(4, 4, fan_in=4),
    )


def checksums(data):
    pieces = (data[first : first + 2**20] for first in range(0, len(data), 2**20))
    return [f"{xxhash.xxh64_intdigest(piece):x}" for piece in pieces]


class Parts:
    """A compiled model's first EPContext node, whose graph can be changed and saved again."""

    def __init__(self, path):
        self.path = Path(path)
        self.model = onnx.load(path)
        node = next(node for node in self.model.graph.node if node.op_type == "EPContext")
        self.node = node
        self.attributes = {attribute.name: attribute for attribute in node.attribute}
        context = self.attributes["ep_cache_context"].s
        self.file = None if self.attributes["embed_mode"].i else self.path.parent / context.decode()
        self.data = self.file.read_bytes() if self.file else context
        self.index = json.loads(self.attributes["notes"].s)
        self.graph = json.loads(self.part(self.index["graph"]))

    def part(self, place):
        offset, size, stated = place
        data = self.data[offset : offset + size]
        assert checksums(data) == stated
        return data

    def append(self, data):
        self.data += data
        return [len(self.data) - len(data), len(data), checksums(data)]

    def save_graph(self):
        self.index["graph"] = self.append(json.dumps(self.graph).encode())
        return self.save()

    def save(self):
        self.attributes["notes"].s = json.dumps(self.index).encode()
        if self.file:
            self.file.write_bytes(self.data)
        else:
            self.attributes["ep_cache_context"].s = self.data
        onnx.save(self.model, self.path)
        return self.path
