"""The benchmark's 4-bit language models, and the steps that they take.

The weights are random, and every layer of a file points at the same bytes. A provider still holds
and reads a copy for each.
"""

import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bench.contenders import Array

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import llama

Config = llama.Config


@dataclass(frozen=True)
class GptOss(llama.Config):
    """The sizes of a model with experts, sinks, and a sliding window in every other layer."""

    experts: int = 32
    chosen: int = 4
    window: int = 128

    @property
    def head_size(self) -> int:
        """Its heads together are wider than the model."""
        return 64


MODELS = {
    "1b": Config(16, 2048, 8192, 32, 8, 128256),
    "8b": Config(32, 4096, 14336, 32, 8, 128256),
    "gpt-oss": GptOss(24, 2880, 2880, 64, 8, 201088),
}
SMOKE = dict.fromkeys(MODELS, Config(2, 256, 512, 4, 2, 1000)) | {
    "gpt-oss": GptOss(2, 192, 192, 4, 2, 1000, experts=8, window=8)
}


class GptOssBuilder(llama.Builder):
    """Writes the nodes that onnxruntime-genai's builder does for gpt-oss."""

    config: GptOss

    def vector(self, name: str, size: int) -> str:
        """Add a bias, or the sinks."""
        return self.constant(name, self.weights(name, (size,)))

    def linear(self, name: str, x: str, rows: int, columns: int) -> str:
        """All products but the last have a bias."""
        x = super().linear(name, x, rows, columns)
        if name == "logits":
            return x
        return self.add("Add", [x, self.vector(f"{name}.bias", rows)], f"{name}.biased")

    def attention(self, number: int, x: str, *more_inputs: str, **attributes: Any) -> str:
        """Add the sinks and the window."""
        sinks = self.vector(f"{number}.sinks", self.config.heads)
        window = -1 if number % 2 else self.config.window
        return super().attention(number, x, "", "", sinks, local_window_size=window)

    def stacked(self, name: str, rows: int, columns: int) -> list[str]:
        """Add a matrix for each expert: the levels, the scales and the biases."""
        count = self.config.experts
        matrices = self.weights(name, (count, rows, columns))
        parts = vars(matrices) | {"bias": self.weights(f"{name}.bias", (count, rows))}
        return [self.constant(f"{name}.{key}", part) for key, part in parts.items()]

    def feed_forward(self, number: int, x: str) -> str:
        """Add the router and the experts."""
        c, name = self.config, f"{number}."
        scores = self.linear(name + "router", x, c.experts, c.width)
        shape = self.constant(name + "by_token", np.array([-1, c.experts]))
        inputs = [x, self.add("Reshape", [scores, shape], name + "scores")]
        inputs += self.stacked(name + "gate_up_proj", 2 * c.inner, c.width)
        inputs += self.stacked(name + "down_proj", c.width, c.inner)
        swiglu = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 7.0}
        swiglu |= {"activation_alpha": 1.702, "activation_beta": 1.0}
        sizes = {"k": c.chosen, "expert_weight_bits": 4, "block_size": llama.BLOCK}
        more = {"domain": llama.MICROSOFT, "normalize_routing_weights": 1}
        return self.add("QMoE", inputs, name + "experts", **swiglu, **sizes, **more)


@dataclass(frozen=True)
class Step:
    """One run: `new` tokens after `cached` ones, in a cache with room for just those.

    Each of the batch's `rows` has tokens and a cache of its own.
    """

    config: Config
    cached: int
    new: int
    rows: int = 1

    def feed(self) -> tuple[dict[str, Array], Array]:
        """Return the inputs that change with each token, and what every cache holds."""
        rng, total = np.random.default_rng(self.cached), self.cached + self.new
        x = rng.standard_normal((self.rows, self.new, self.config.width), np.float32)
        inputs: dict[str, Array] = {
            "inputs_embeds": x.astype(np.float16),
            "seqlens_k": np.full(self.rows, total - 1, np.int32),
            "total_sequence_length": np.array([total], np.int32),
        }
        past = rng.standard_normal(self.config.cache_shape(total, self.rows), np.float32)
        return inputs, past.astype(np.float16)


def write_model(path: Path, config: Config, tokens: bool = False) -> int:
    """Write the model, and return the bytes of its matrices. With `tokens` it takes ids."""
    rng = np.random.default_rng(0)
    total = 0

    @cache
    def matrix(kind: str, shape: tuple[int, ...]) -> llama.Quantized:
        # A small gain keeps a deep stack of equal layers from magnifying rounding errors. With a
        # large one, the expert that rounding may exchange for another counts for little.
        gain, rows = 4 if kind == "router" else 0.5, int(np.prod(shape[:-1]))
        values = rng.standard_normal((257, shape[-1]), np.float32) * gain / shape[-1] ** 0.5
        block, order = llama.quantize(values, np.float16), np.arange(rows) % len(values)
        levels, scales = block.levels[order], block.scales[order] * rng.choice(signs, (rows, 1))
        if len(shape) == 2:
            return llama.Quantized(levels, scales)
        return llama.Quantized(*(part.reshape(*shape[:2], -1) for part in (levels, scales)))

    def weights(name: str, shape: tuple[int, ...]) -> Array | llama.Quantized:
        nonlocal total
        if name == "embed_tokens":
            return np.resize(rng.standard_normal((257, shape[1])).astype(np.float16), shape)
        if name.endswith("bias"):
            return rng.uniform(-0.02, 0.02, shape).astype(np.float16)
        if len(shape) == 1:
            return rng.uniform(0.5, 1.5, shape).astype(np.float16)
        found = matrix(name.rpartition(".")[2], shape)
        total += found.levels.nbytes + found.scales.nbytes
        return found

    signs = np.array([-1, 1], np.float16)
    builder = GptOssBuilder if isinstance(config, GptOss) else llama.Builder
    llama.write(path, config, weights, np.float16, tokens, builder)
    return total


def reference_logits(model: Path, steps: list[Step]) -> list[Array]:
    """Run the steps on the CPU provider."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    logits = []
    for step in steps:
        inputs, past = step.feed()
        caches = {name: past for name, _ in step.config.cache_names()}
        logits.append(session.run(["logits"], inputs | caches)[0].astype(np.float64))
    return logits
