"""Sentence embeddings from a plain ONNX Runtime session, for the examples beside this file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnxruntime_ep_reprise as reprise

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def gpus() -> list[int]:
    """The ids of the fastest kind of adapter. A card that two APIs offer counts once."""
    devices = reprise.devices()
    kinds = [(device["backend"], device["api"], device["kind"]) for device in devices]
    return [device["id"] for device, kind in zip(devices, kinds, strict=True) if kind == kinds[0]]


class MiniLM:
    def __init__(self, provider: str, **options: object) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(256)
        model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
        self.session = ort.InferenceSession(
            model, providers=[(provider, options)], enable_fallback=False
        )

    def embed(self, sentences: Sequence[str]) -> Any:
        encoded = self.tokenizer.encode_batch(list(sentences))
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        vectors = self.session.run(None, feed)[0].sum(axis=1, where=mask[..., None] == 1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
