"""Continues a text with a decoder that Optimum exports and drives.

pip install "optimum-onnx[onnxruntime]"
python with_optimum.py "The lighthouse keeper"
"""

import sys

from optimum.onnxruntime import ORTModelForCausalLM
from transformers import pipeline

import onnxruntime_ep_reprise as reprise

MODEL = "distilbert/distilgpt2"
TOKENS = 24


def complete(prompt: str, provider: str = "RepriseExecutionProvider") -> str:
    reprise.register()
    model = ORTModelForCausalLM.from_pretrained(MODEL, export=True, provider=provider)
    # `device` is PyTorch's. On "cuda", Optimum would change the provider too.
    generate = pipeline("text-generation", model, tokenizer=MODEL, device="cpu")
    return str(generate(prompt, max_new_tokens=TOKENS, do_sample=False)[0]["generated_text"])


if __name__ == "__main__":
    print(complete(" ".join(sys.argv[1:]) or sys.exit(__doc__)))
