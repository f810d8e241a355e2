"""Generates tokens from a decoder that onnxruntime-genai's model builder wrote."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

from sampling import Sampler

# A prompt goes in this many tokens at a time, since the model may give logits for each.
CHUNK = 512


@dataclass(frozen=True)
class Decoder:
    """What a model's file does not say of itself."""

    path: Path
    head_size: int
    positions: int
    stops: frozenset[int] = frozenset()
    window: int = 0
    block_size: int = 1
    shares_cache: bool = True

    @classmethod
    def read(cls, folder: Path) -> "Decoder":
        """Read the folder's genai_config.json."""
        file = folder / "genai_config.json"
        try:
            return cls._configured(folder, json.loads(file.read_bytes()))
        except (OverflowError, TypeError, ValueError) as error:
            raise ValueError(f"{file.name} is not valid: {error}") from None

    @classmethod
    def _configured(cls, folder: Path, config: dict[str, Any]) -> "Decoder":
        batching = config.get("engine", {}).get("dynamic_batching", {})
        model = config["model"]
        decoder, window = model["decoder"], model["decoder"].get("sliding_window", {})
        return cls(
            path=folder / decoder["filename"],
            head_size=int(decoder["head_size"]),
            positions=int(model["context_length"]),
            stops=frozenset(map(int, np.ravel(model["eos_token_id"]))),
            window=int(window.get("window_size", 0)) + int(window.get("cache_slack", 0)),
            block_size=int(batching.get("block_size", 1)),
            shares_cache=config["search"]["past_present_share_buffer"],
        )


def dtype_of(value: ort.NodeArg) -> np.dtype[Any]:
    """Return the element type of a session's input or output."""
    name = value.type.removeprefix("tensor(").removesuffix(")").upper()
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))


class Batch:
    """Rows of tokens of one length, whose caches and states stay on the device."""

    def __init__(
        self, session: ort.InferenceSession, decoder: Decoder, rows: int, capacity: int, device: str
    ) -> None:
        self.session, self.decoder, self.device = session, decoder, device
        self.rows, self.capacity = rows, capacity
        self.blocks = -(-capacity // decoder.block_size)
        self.inputs = {each.name: each for each in session.get_inputs()}
        self.outputs = {each.name: each for each in session.get_outputs()}
        self.pasts = {
            name: "present." + name.partition(".")[2]
            for name in self.inputs
            if name.startswith(("past.", "past_key_values."))
        }
        self.restart()
        if unknown := set(self.inputs) - set(self.pasts) - set(self.feed(self.tokens)):
            raise ValueError(f"it takes {', '.join(sorted(unknown))}, and only text can be given")

    def restart(self) -> None:
        """Forget every token."""
        self.tokens = np.zeros((self.rows, 0), np.int64)
        self.logits: dict[int, ort.OrtValue] = {}
        self.states = {name: self.zeros(self.inputs[name]) for name in self.pasts}

    def zeros(self, past: ort.NodeArg) -> ort.OrtValue:
        """Return a cache or a state as it is before the first token."""
        sizes = {
            "batch_size": self.rows,
            "batch": self.rows,
            "kv_cache_dim": self.decoder.head_size,
            "past_sliding_length": self.decoder.window,
            "block_size": self.decoder.block_size,
            "num_blocks": self.rows * self.blocks,
            "num_blocks_windowed": self.rows * self.blocks,
        }
        length = self.capacity if self.decoder.shares_cache else 0
        shape = [each if isinstance(each, int) else sizes.get(each, length) for each in past.shape]
        # ortvalue_from_numpy takes no FP8.
        zeros = np.zeros(shape, dtype_of(past))
        element = onnx.helper.np_dtype_to_tensor_dtype(zeros.dtype)
        on_host = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(zeros, element)
        if self.device == "cpu":
            return on_host
        value = ort.OrtValue.ortvalue_from_shape_and_type(shape, element, self.device, 0)
        ort.copy_tensors([on_host], [value])
        return value

    def feed(self, ids: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        """Return every input that a model may take, other than its past."""
        past, new = self.tokens.shape[1], ids.shape[1]
        positions = np.broadcast_to(np.arange(past, past + new), ids.shape)
        if "block_table" in self.inputs:
            table = np.arange(self.rows * self.blocks).reshape(self.rows, -1)
            ids, positions = ids.ravel(), positions.ravel()
            feed = {
                "block_table": table,
                "block_table_windowed": table,
                "cumulative_sequence_lengths": np.arange(self.rows + 1) * new,
                "past_sequence_lengths": np.full(self.rows, past),
                "attention_metadata": np.zeros(3),
                "logits_indices": np.arange(1, self.rows + 1) * new - 1,
            }
        else:
            feed = {"attention_mask": np.ones((self.rows, past + new))}
        # In text, the three positions of a multimodal rotary embedding are the same.
        if "position_ids" in self.inputs and len(self.inputs["position_ids"].shape) > ids.ndim:
            positions = np.stack([positions] * 3)
        return feed | {"input_ids": ids, "position_ids": positions}

    def add(self, ids: NDArray[np.int64]) -> ort.OrtValue:
        """Append as many tokens to each row, and return the logits."""
        binding, new = self.session.io_binding(), ids.shape[1]
        # A step whose tensors are all those of the step before is replayed as it was recorded.
        if new in self.logits:
            binding.bind_ortvalue_output("logits", self.logits[new])
        else:
            binding.bind_output("logits", self.device)
        for past, present in self.pasts.items():
            binding.bind_ortvalue_input(past, self.states[past])
            if self.decoder.shares_cache:
                binding.bind_ortvalue_output(present, self.states[past])
            else:
                binding.bind_output(present, self.device)
        feed = {
            name: np.ascontiguousarray(array, dtype_of(self.inputs[name]))
            for name, array in self.feed(ids).items()
            if name in self.inputs
        }
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        self.session.run_with_iobinding(binding)
        logits, *presents = binding.get_outputs()
        self.logits = {new: logits}
        if not self.decoder.shares_cache:
            self.states = dict(zip(self.pasts, presents, strict=True))
        self.tokens = np.hstack([self.tokens, ids])
        return logits

    def generate(
        self, prompts: Sequence[Sequence[int]], sample: Sampler
    ) -> Iterator[list[int | None]]:
        """Yield each row's next token until the cache is full, or None while its prompt goes on.

        Rows keep in step, so none is padded. A prompt is its row's whole text: if it goes on from
        what the row holds, only the rest is run.
        """
        shortest, held = min(map(len, prompts)), self.tokens.shape[1]
        ids = np.array([prompt[:shortest] for prompt in prompts])
        if held >= shortest or not np.array_equal(ids[:, :held], self.tokens):
            self.restart()
        for first in range(self.tokens.shape[1], shortest, CHUNK):
            logits = self.add(ids[:, first : first + CHUNK])
        for place in range(shortest, self.capacity):
            rows = list(zip(prompts, sample(logits, self.rows).tolist(), strict=True))
            yield [None if place < len(prompt) else token for prompt, token in rows]
            ids = np.array([prompt[place : place + 1] or [token] for prompt, token in rows])
            logits = self.add(ids)
