"""The models whose kernels test_vendors.py compiles. As a program, it runs one of them once."""

import sys
from pathlib import Path

import numpy as np

from bench import decoders
from exports import exported
from harness import open_session
from onnxruntime_ep_reprise._library import finish_compiling
from samples import minilm_path, random_tokens, with_token_types

llama = decoders.llama

# One layer of each, with a small vocabulary.
DECODERS = {
    "llama-1b": llama.Config(1, 2048, 8192, 32, 8, 4096),
    "llama-8b": llama.Config(1, 4096, 14336, 32, 8, 4096),
    "gemma-2b": llama.Config(1, 2048, 16384, 8, 1, 4096),
}
NAMES = ["minilm", "resnet", "mobilenet", *DECODERS]


def path_of(name, scratch):
    if name == "minilm":
        return minilm_path()
    if name not in DECODERS:
        return exported("real", name, "torchscript")
    path = Path(scratch, f"{name}.onnx")
    decoders.write_model(path, DECODERS[name])
    return path


def feeds_of(name):
    if name == "minilm":
        return [with_token_types(random_tokens(2, 128))]
    if name not in DECODERS:
        return [{"pixels": np.zeros((1, 3, 224, 224), np.float32)}]
    feeds = []
    for cached, new in (0, 128), (511, 1):
        inputs, past = decoders.Step(DECODERS[name], cached, new).feed()
        feeds.append(inputs | {cache: past for cache, _ in DECODERS[name].cache_names()})
    return feeds


if __name__ == "__main__":
    name, path, *options = sys.argv[1:]
    session = open_session(path, **dict(option.split("=") for option in options))
    for feed in feeds_of(name):
        session.run(None, feed)
    finish_compiling()
