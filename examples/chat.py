"""Chats with SmolLM2-135M-Instruct, with the cache on the device and the answer streamed.

    python examples/chat.py --bits 4 "What is the capital of France?"

Without a question it reads one from each line of standard input. The first run downloads the
weights and converts them to ONNX.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import llama
import onnxruntime_ep_reprise as reprise

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
TURN = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"
FOLDER = Path(__file__).parents[1] / ".cache" / "examples"


def configuration() -> llama.Config:
    """Read the model's sizes."""
    given = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_bytes())
    return llama.Config(
        layers=given["num_hidden_layers"],
        width=given["hidden_size"],
        inner=given["intermediate_size"],
        heads=given["num_attention_heads"],
        key_heads=given["num_key_value_heads"],
        vocabulary=given["vocab_size"],
        positions=given["max_position_embeddings"],
        theta=given["rope_theta"],
        epsilon=given["rms_norm_eps"],
    )


def convert(folder: Path, bits: int) -> Path:
    """Return the ONNX model, which is written if the folder lacks it."""
    path = folder / f"smollm2-{bits}.onnx"
    if path.exists():
        return path
    file: Any = safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "numpy")

    def weights(name: str, shape: tuple[int, ...]) -> llama.Array | llama.Quantized:
        layer, _, part = name.rpartition(".")
        block = "" if len(shape) == 1 else "self_attn." if part[0] in "qo" else "mlp."
        prefix = f"model.layers.{layer}.{block}" if layer else "model."
        parts = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "logits": ["embed_tokens"]}
        pieces = [file.get_tensor(f"{prefix}{each}.weight") for each in parts.get(part, [part])]
        array = np.concatenate(pieces).astype(np.float32)
        # So small a model suffers most from a rounded vocabulary, so that stays as it is.
        return llama.quantize(array) if bits == 4 and layer and len(shape) == 2 else array

    return llama.write(path, configuration(), weights)


class Conversation:
    """One sequence of tokens. Each cache is bound as both the past and the present."""

    def __init__(
        self, session: ort.InferenceSession, config: llama.Config, capacity: int, device: str
    ) -> None:
        self.session = session
        self.length = 0
        self.binding = session.io_binding()
        self.logits = np.zeros((1, 1, config.vocabulary), np.float32)
        self.binding.bind_ortvalue_output("logits", ort.OrtValue.ortvalue_from_numpy(self.logits))
        for past, present in config.cache_names():
            empty = np.zeros(config.cache_shape(capacity), np.float32)
            cache = ort.OrtValue.ortvalue_from_numpy(empty, device, 0)
            self.binding.bind_ortvalue_input(past, cache)
            self.binding.bind_ortvalue_output(present, cache)

    def add(self, tokens: list[int]) -> int:
        """Append the tokens, and return the likeliest next one."""
        ids, mask = np.array([tokens]), np.ones((1, self.length + len(tokens)), np.int64)
        self.binding.bind_cpu_input("input_ids", ids)
        self.binding.bind_cpu_input("attention_mask", mask)
        self.session.run_with_iobinding(self.binding)
        self.length += len(tokens)
        return int(self.logits.argmax())

    def generate(self, tokens: list[int]) -> Iterator[int]:
        """Yield greedy tokens without end. Each is appended when the next is asked for."""
        while True:
            tokens = [self.add(tokens)]
            yield tokens[0]


def chat(conversation: Conversation, questions: Iterable[str], capacity: int, most: int) -> int:
    """Answer each question, and return the exit status."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    before = SYSTEM
    for question in questions:
        prompt = tokenizer.encode(before + TURN.format(question.strip())).ids
        room = capacity - conversation.length - len(prompt)
        if room < 1:
            print("The conversation is too long for --capacity.", file=sys.stderr)
            return 2
        stream, times = DecodeStream(skip_special_tokens=True), []
        for token in islice(conversation.generate(prompt), min(most, room)):
            times.append(time.perf_counter())
            print(stream.step(tokenizer, token) or "", end="", flush=True)
            if token == tokenizer.token_to_id(END):
                break
        print()
        if len(times) > 2:
            print(f"[{1 / np.median(np.diff(times)):.0f} tokens a second]", file=sys.stderr)
        # The answer's last token is not in the cache yet.
        before = tokenizer.decode([token]) + END + "\n"
    return 0


def main() -> int:
    """Run the example."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", nargs="*")
    parser.add_argument("--bits", type=int, choices=(32, 4), default=32, help="of the weights")
    parser.add_argument("--capacity", type=int, default=2048, help="tokens that the cache holds")
    parser.add_argument("--max-tokens", type=int, default=256, help="of one answer")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where the ONNX model is kept")
    arguments = parser.parse_args()
    try:
        config, model = configuration(), convert(arguments.folder, arguments.bits)
    except OSError as error:
        parser.exit(2, f"Cannot fetch or convert {REPOSITORY}: {error}\n")
    if not (0 < arguments.capacity <= config.positions and arguments.max_tokens > 0):
        parser.error(f"--capacity is from 1 to {config.positions}, and --max-tokens at least 1")
    reprise.register()
    session = ort.InferenceSession(model, providers=[reprise.get_ep_name()], enable_fallback=False)
    conversation = Conversation(session, config, arguments.capacity, "webgpu")
    questions = arguments.questions or sys.stdin
    return chat(conversation, questions, arguments.capacity, arguments.max_tokens)


if __name__ == "__main__":
    sys.exit(main())
