"""Shares sentences among all the GPUs of one process, with a session and a thread for each.

pip install huggingface-hub "tokenizers<1"
python several_gpus.py "Bread rises." "Dough swells." "The ferry is late."
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import onnxruntime_ep_reprise as reprise
from minilm import MiniLM, gpus


def embed(sentences: list[str]) -> Any:
    reprise.register()
    # Where there is no adapter, the session says why.
    models = [MiniLM("RepriseExecutionProvider", deviceId=gpu) for gpu in gpus() or [0]]
    size = -(-len(sentences) // len(models))
    shares = [sentences[start : start + size] for start in range(0, len(sentences), size)]
    with ThreadPoolExecutor(len(models)) as threads:
        return np.concatenate(list(threads.map(MiniLM.embed, models, shares)))


if __name__ == "__main__":
    vectors = embed(sys.argv[1:] or sys.exit(__doc__))
    for sentence, score in zip(sys.argv[1:], vectors @ vectors[0], strict=True):
        print(f"{score:6.3f}  {sentence}")
