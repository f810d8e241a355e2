"""Embeds sentences with fastembed.

pip install fastembed
python with_fastembed.py "Bread rises." "Dough swells." "The ferry is late."
"""

import sys
from typing import Any

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

import onnxruntime_ep_reprise as reprise

MODEL = "Xenova/all-MiniLM-L6-v2"

# Not under `main`: the workers of `parallel` import this file, and must register too.
reprise.register()
# A model of fastembed's own list needs no such call.
TextEmbedding.add_custom_model(
    MODEL, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=MODEL), dim=384
)


def embed(sentences: list[str], provider: str = "RepriseExecutionProvider") -> Any:
    model = TextEmbedding(MODEL, providers=[provider])
    return np.stack(list(model.embed(sentences)))


if __name__ == "__main__":
    vectors = embed(sys.argv[1:] or sys.exit(__doc__))
    for sentence, score in zip(sys.argv[1:], vectors @ vectors[0], strict=True):
        print(f"{score:6.3f}  {sentence}")
