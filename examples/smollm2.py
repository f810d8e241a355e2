"""Downloads SmolLM2-135M-Instruct and converts it to ONNX."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import llama
from generation import Decoder

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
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


def decoder(folder: Path, bits: int) -> Decoder:
    """Return the model, converted into `folder`."""
    config = configuration()
    return Decoder(convert(folder, bits), config.head_size, config.positions)
