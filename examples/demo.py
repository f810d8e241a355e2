"""Ranks sentences against a query with MiniLM on the GPU, and compares with ORT's CPU provider."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import demo_model
import onnxruntime_ep_reprise as reprise

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LONGEST = 512
TOLERANCE = 1e-4
RUNS = 10

QUERY = "How do I make my neural network run faster?"
SENTENCES = (
    "The bread needs another ten minutes in the oven.",
    "Fusing kernels makes a neural network run faster.",
    "She trains every morning for the city marathon.",
    "A GPU cuts the inference time of deep learning models.",
    "The ferry leaves the harbour at noon.",
)

Feeds = dict[str, NDArray[np.int64]]


def minilm(texts: Sequence[str]) -> tuple[Path, Feeds] | None:
    try:
        vocabulary = hf_hub_download(REPOSITORY, "tokenizer.json")
        model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    except Exception as error:  # The hub's client also lets its HTTP library's errors through.
        print(f"Could not fetch {REPOSITORY} from the Hugging Face hub ({type(error).__name__}).")
        return None
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    encoded = tokenizer.encode_batch(list(texts))
    return Path(model), {
        "input_ids": np.array([e.ids for e in encoded], np.int64),
        "attention_mask": np.array([e.attention_mask for e in encoded], np.int64),
        "token_type_ids": np.array([e.type_ids for e in encoded], np.int64),
    }


def open_on_device(model: Path) -> ort.InferenceSession:
    reprise.register()
    # Both fallbacks are off only so that the demo shows the device's work and nothing else.
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort.InferenceSession(
        model, options, providers=["RepriseExecutionProvider"], enable_fallback=False
    )


def timed_run(session: ort.InferenceSession, feeds: Feeds) -> tuple[NDArray[np.float32], float]:
    start = time.perf_counter()
    hidden = session.run(None, feeds)[0]
    return hidden, (time.perf_counter() - start) * 1e3


def median_ms(session: ort.InferenceSession, feeds: Feeds) -> float:
    return statistics.median(timed_run(session, feeds)[1] for _ in range(RUNS))


def similarities(hidden: NDArray[np.float32], mask: NDArray[np.int64]) -> NDArray[Any]:
    """The cosine between the first text's mean token and each other text's."""
    vectors = (hidden * mask[..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors[1:] @ vectors[0])


def demonstrate(model: Path, feeds: Feeds, query: str, sentences: Sequence[str]) -> bool:
    start = time.perf_counter()
    session = open_on_device(model)
    load_ms = (time.perf_counter() - start) * 1e3
    hidden, first_ms = timed_run(session, feeds)

    print(f"\nQuery: {query}")
    scores = similarities(hidden, feeds["attention_mask"])
    for index in np.argsort(-scores):
        print(f"  {scores[index]:6.3f}  {sentences[index]}")

    timed_run(session, feeds)
    before = reprise.stats()
    device_ms = median_ms(session, feeds)
    after = reprise.stats()
    cpu = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    reference, _ = timed_run(cpu, feeds)
    error = float(np.linalg.norm(hidden - reference) / np.linalg.norm(reference))

    batch, length = feeds["input_ids"].shape
    print(f"\nDifference from the CPU provider: {error:.1e} (relative; the limit is {TOLERANCE:g})")
    print(f"Times for {batch} texts of {length} tokens, host to host (median of {RUNS}):")
    print(
        f"  Reprise       {device_ms:8.2f} ms  (load {load_ms:.0f} ms, first run {first_ms:.0f} ms)"
    )
    print(f"  CPU provider  {median_ms(cpu, feeds):8.2f} ms")
    print(
        f"Each run made {(after['dispatches'] - before['dispatches']) / RUNS:g} dispatches. "
        f"All {RUNS} compiled {after['shader_compilations'] - before['shader_compilations']} "
        f"shaders and created {after['buffers_created'] - before['buffers_created']} buffers."
    )
    return error < TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="the sentences to rank")
    parser.add_argument("--query", default=QUERY)
    parser.add_argument("--offline", action="store_true", help="use the small built-in model")
    arguments = parser.parse_args()
    texts = [arguments.query, *arguments.sentences]

    devices = reprise.devices()
    if not devices:
        sys.exit("No adapter was found; `reprise devices` says why.")
    print(f"Adapter: {devices[0]['name']} ({devices[0]['api']}, {devices[0]['kind']})")
    if devices[0]["kind"] == "software":
        print("This adapter imitates a GPU on the CPU, so its times say nothing about a real one.")

    with tempfile.TemporaryDirectory() as folder:
        fetched = None if arguments.offline else minilm(texts)
        if fetched:
            print(f"Model: {REPOSITORY}")
            model, feeds = fetched
        else:
            print("Model: a small encoder built here, which ranks by spelling and not by meaning")
            model, feeds = Path(folder, "encoder.onnx"), demo_model.tokenize(texts)
            demo_model.save(model)
        if not demonstrate(model, feeds, arguments.query, arguments.sentences):
            sys.exit("The device's output does not match the CPU provider's.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
