"""Runs one model on Microsoft's WebGPU provider and on Reprise, in one process.

pip install onnxruntime-ep-webgpu huggingface-hub "tokenizers<1"
python beside_microsoft.py "Bread rises." "Dough swells."
"""

import sys
from typing import Any

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu as microsoft

import onnxruntime_ep_reprise as reprise
from minilm import MiniLM

OPTIONS = {"powerPreference": "high-performance", "validationMode": "basic"}


def embed_on_both(sentences: list[str]) -> list[Any]:
    # In this order, each provider can have device tensors too.
    ort.register_execution_provider_library("webgpu", microsoft.get_library_path())
    reprise.register()
    providers = ("WebGpuExecutionProvider", "RepriseExecutionProvider")
    return [MiniLM(provider, **OPTIONS).embed(sentences) for provider in providers]


if __name__ == "__main__":
    theirs, ours = embed_on_both(sys.argv[1:] or sys.exit(__doc__))
    print(f"The largest difference is {np.abs(ours - theirs).max():.1e}")
