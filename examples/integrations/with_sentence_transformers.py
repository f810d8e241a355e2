"""Embeds sentences with the ONNX backend of sentence-transformers.

pip install "optimum-onnx[onnxruntime]>=0.1" "sentence-transformers<6"
python with_sentence_transformers.py "Bread rises." "Dough swells." "The ferry is late."
"""

import sys
from typing import Any

from sentence_transformers import SentenceTransformer

import onnxruntime_ep_reprise as reprise

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def embed(sentences: list[str], provider: str = "RepriseExecutionProvider") -> Any:
    reprise.register()
    # `device` is PyTorch's, for the pooling. On "cuda", Optimum would change the provider too.
    model = SentenceTransformer(
        MODEL, backend="onnx", device="cpu", model_kwargs={"provider": provider}
    )
    return model.encode(sentences)


if __name__ == "__main__":
    vectors = embed(sys.argv[1:] or sys.exit(__doc__))
    for sentence, score in zip(sys.argv[1:], vectors @ vectors[0], strict=True):
        print(f"{score:6.3f}  {sentence}")
