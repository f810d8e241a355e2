"""Writes a model of the Llama family as ONNX, in the form of onnxruntime-genai's model builder.

Attention is GroupQueryAttention with packed projections and the rotary embedding inside. Only the
last token's logits are computed. The weights go to a file of their own, so they may pass 2 GB.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
BLOCK = 32
MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Config:
    """The sizes of a model."""

    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int
    positions: int = 8192
    theta: float = 500_000
    epsilon: float = 1e-5
    accuracy_level: int = 0  # Of MatMulNBits. At 4 a provider may round activations to 8 bits.

    @property
    def head_size(self) -> int:
        """The elements of one head."""
        return self.width // self.heads

    def cache_shape(self, capacity: int, batch: int = 1) -> tuple[int, int, int, int]:
        """Return the shape of one layer's keys, or values."""
        return batch, self.key_heads, capacity, self.head_size

    def cache_names(self) -> list[tuple[str, str]]:
        """Return each cache's input and output."""
        names = (f"{layer}.{part}" for layer in range(self.layers) for part in ("key", "value"))
        return [(f"past_key_values.{name}", f"present.{name}") for name in names]


@dataclass(frozen=True)
class Quantized:
    """A matrix in 4 bits, with a scale for each block of a row."""

    levels: Array
    scales: Array


def quantize(matrix: Array, dtype: type = np.float32) -> Quantized:
    """Round each block to 16 levels, the lowest of which is its largest element."""
    blocks = matrix.reshape(len(matrix), -1, BLOCK)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1) / -8
    levels = np.clip(np.rint(blocks / np.where(scales == 0, 1, scales)) + 8, 0, 15).astype(np.uint8)
    return Quantized(levels[..., ::2] | levels[..., 1::2] << 4, scales[..., 0].astype(dtype))


# Gives a weight by name and shape. A matrix has a row for each output.
Weights = Callable[[str, tuple[int, ...]], Array | Quantized]


class Builder:
    """Collects the nodes, and writes each weight as it comes."""

    def __init__(self, config: Config, weights: Weights, dtype: type, data: BinaryIO) -> None:
        self.config, self.weights, self.dtype, self.data = config, weights, dtype, data
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        # An array that is given twice is written once. Keeping it keeps its id from being reused.
        self.written: dict[int, tuple[Array, int]] = {}

    def constant(self, name: str, array: Array | Quantized) -> str:
        """Add an initializer."""
        if isinstance(array, Quantized):
            raise TypeError(f"{name} cannot be quantised")
        if array.nbytes < 1024:
            self.initializers.append(numpy_helper.from_array(array, name))
            return name
        if id(array) not in self.written:
            self.data.write(bytes(-self.data.tell() % 4096))
            self.written[id(array)] = array, self.data.tell()
            self.data.write(np.ascontiguousarray(array).data)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=element, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"offset": self.written[id(array)][1], "length": array.nbytes}
        for key, value in {"location": Path(self.data.name).name, **place}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.initializers.append(tensor)
        return name

    def add(self, op: str, inputs: list[str], *outputs: str, **attributes: Any) -> str:
        """Add a node and return its first output."""
        self.nodes.append(helper.make_node(op, inputs, outputs, f"/{outputs[0]}", **attributes))
        return outputs[0]

    def linear(self, name: str, x: str, rows: int, columns: int) -> str:
        """Multiply by a weight."""
        matrix = self.weights(name, (rows, columns))
        if not isinstance(matrix, Quantized):
            return self.add("MatMul", [x, self.constant(f"{name}.weight", matrix.T)], name)
        inputs = [x, *(self.constant(f"{name}.{key}", part) for key, part in vars(matrix).items())]
        sizes = {"N": rows, "K": columns, "bits": 4, "block_size": BLOCK}
        sizes["accuracy_level"] = self.config.accuracy_level
        return self.add("MatMulNBits", inputs, name, domain=MICROSOFT, **sizes)

    def norm(self, name: str, x: str, skip: str | None) -> tuple[str, str]:
        """Return the norm of `x` + `skip`, and that sum."""
        gain = self.constant(f"{name}.weight", self.weights(name, (self.config.width,)))
        epsilon = self.config.epsilon
        if skip is None:
            return self.add("SimplifiedLayerNormalization", [x, gain], name, epsilon=epsilon), x
        op, total = "SkipSimplifiedLayerNormalization", f"{name}.sum"
        self.add(op, [x, skip, gain], name, "", "", total, domain=MICROSOFT, epsilon=epsilon)
        return name, total

    def attention(self, number: int, x: str, *more_inputs: str, **attributes: Any) -> str:
        """Add a layer's attention. `more_inputs` follow the rotary tables."""
        c, name = self.config, f"{number}."
        x = self.linear(name + "qkv_proj", x, (c.heads + 2 * c.key_heads) * c.head_size, c.width)
        past, present = zip(*c.cache_names()[2 * number : 2 * number + 2], strict=True)
        inputs = [x, "", "", *past, "seqlens_k", "total_sequence_length", "cosines", "sines"]
        attributes |= {"num_heads": c.heads, "kv_num_heads": c.key_heads, "do_rotary": 1}
        op, outputs = "GroupQueryAttention", (name + "attention", *present)
        x = self.add(op, [*inputs, *more_inputs], *outputs, domain=MICROSOFT, **attributes)
        return self.linear(name + "o_proj", x, c.width, c.heads * c.head_size)

    def feed_forward(self, number: int, x: str) -> str:
        """Add a layer's gated network."""
        c, name = self.config, f"{number}."
        gate = self.linear(name + "gate_proj", x, c.inner, c.width)
        up = self.linear(name + "up_proj", x, c.inner, c.width)
        gate = self.add("Mul", [gate, self.add("Sigmoid", [gate], name + "sigmoid")], name + "silu")
        x = self.add("Mul", [gate, up], name + "gated")
        return self.linear(name + "down_proj", x, c.width, c.inner)

    def layer(self, number: int, x: str, skip: str | None) -> tuple[str, str]:
        """Return a layer's last product, and what is to be added to it."""
        x, skip = self.norm(f"{number}.input_layernorm", x, skip)
        x, skip = self.norm(f"{number}.post_attention_layernorm", self.attention(number, x), skip)
        return self.feed_forward(number, x), skip

    def embed(self) -> list[onnx.ValueInfoProto]:
        """Look the tokens up, and count the mask."""
        c, one = self.config, self.constant("one", np.array([1]))
        table = self.constant("embedding", self.weights("embed_tokens", (c.vocabulary, c.width)))
        self.add("Gather", [table, "input_ids"], "inputs_embeds")
        lengths = self.add("ReduceSum", ["attention_mask", one], "lengths", keepdims=0)
        self.add(
            "Cast", [self.add("Sub", [lengths, one], "last")], "seqlens_k", to=TensorProto.INT32
        )
        shape = self.add("Shape", ["attention_mask"], "mask_shape")
        total = self.add("Gather", [shape, self.constant("axis", np.array(1))], "total")
        self.add("Cast", [total], "total_sequence_length", to=TensorProto.INT32)
        return [
            helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "new"]),
            helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch", "total"]),
        ]

    def model(self, tokens: bool) -> onnx.ModelProto:
        """Build it all."""
        c, value = self.config, helper.make_tensor_value_info
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        size = c.head_size
        angles = np.outer(np.arange(c.positions), c.theta ** -(np.arange(0, size, 2) / size))
        self.constant("cosines", np.cos(angles).astype(self.dtype))
        self.constant("sines", np.sin(angles).astype(self.dtype))
        bare = [
            value("inputs_embeds", element, ["batch", "new", c.width]),
            value("seqlens_k", TensorProto.INT32, ["batch"]),
            value("total_sequence_length", TensorProto.INT32, [1]),
        ]
        inputs = self.embed() if tokens else bare
        outputs = [value("logits", element, ["batch", 1, c.vocabulary])]
        for past, present in c.cache_names():
            inputs.append(value(past, element, ["batch", c.key_heads, "past", size]))
            outputs.append(value(present, element, ["batch", c.key_heads, "present", size]))
        x, skip = self.layer(0, "inputs_embeds", None)
        for number in range(1, c.layers):
            x, skip = self.layer(number, x, skip)
        x, _ = self.norm("norm", x, skip)
        end = self.constant("end", np.array([-1], np.int32))
        x = self.add("Gather", [x, end], "last_token", axis=1)
        self.linear("logits", x, c.vocabulary, c.width)
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write(
    path: Path,
    config: Config,
    weights: Weights,
    dtype: type = np.float32,
    tokens: bool = True,
    builder: type[Builder] = Builder,
) -> Path:
    """Write the model. Without `tokens` it takes embeddings and lengths, and not ids and a mask."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(path.name + ".data").open("wb") as data:
        model = builder(config, weights, dtype, data).model(tokens)
    # The model comes last and all at once, so that one that exists is whole.
    unfinished = path.with_name(path.name + ".part")
    unfinished.write_bytes(model.SerializeToString())
    return unfinished.replace(path)
