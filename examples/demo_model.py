"""A small sentence encoder, built on the spot, for when MiniLM cannot be downloaded.

It is one transformer layer with random weights over hashed character trigrams. So it knows no
meanings, and finds sentences alike when they are spelled alike.

    python examples/demo_model.py model.onnx
"""

import argparse
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

VOCABULARY, WIDTH, HEADS, INNER = 4096, 256, 4, 512

GRAPH = f"""
<ir_version: 9, opset_import: ["": 20]>
encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask)
    => (float[batch, length, {WIDTH}] last_hidden_state)
<
    int64[4] by_head = {{0, 0, {HEADS}, {WIDTH // HEADS}}},
    int64[3] by_token = {{0, 0, {WIDTH}}},
    int64[2] mask_axes = {{1, 2}},
    float one = {{1.0}},
    float lowest = {{-10000.0}},
    float scale = {{{(WIDTH // HEADS) ** -0.5}}}
>
{{
    x = Gather(embedding, input_ids)

    keep_int = Unsqueeze(attention_mask, mask_axes)
    keep = Cast<to = 1>(keep_int)
    drop = Sub(one, keep)
    mask = Mul(drop, lowest)

    q_flat = MatMul(x, query)
    k_flat = MatMul(x, key)
    v_flat = MatMul(x, value)
    q_split = Reshape(q_flat, by_head)
    k_split = Reshape(k_flat, by_head)
    v_split = Reshape(v_flat, by_head)
    q = Transpose<perm = [0, 2, 1, 3]>(q_split)
    k = Transpose<perm = [0, 2, 3, 1]>(k_split)
    v = Transpose<perm = [0, 2, 1, 3]>(v_split)
    products = MatMul(q, k)
    scaled = Mul(products, scale)
    scores = Add(scaled, mask)
    weights = Softmax<axis = -1>(scores)
    heads = MatMul(weights, v)
    heads_last = Transpose<perm = [0, 2, 1, 3]>(heads)
    context = Reshape(heads_last, by_token)
    attended = MatMul(context, output)
    first_sum = Add(x, attended)
    y = LayerNormalization(first_sum, gain, bias)

    inner = MatMul(y, up)
    active = Gelu(inner)
    fed = MatMul(active, down)
    second_sum = Add(y, fed)
    last_hidden_state = LayerNormalization(second_sum, gain, bias)
}}
"""


def save(path: Path) -> None:
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(("query", "key", "value", "output"), (WIDTH, WIDTH))
    shapes |= {"up": (WIDTH, INNER), "down": (INNER, WIDTH)}
    # Small beside the embedding, so that the layer leaves the spelling recognisable.
    weights = {name: random.normal(0, 0.02, shape) for name, shape in shapes.items()}
    weights["embedding"] = random.normal(0, 1, (VOCABULARY, WIDTH))
    weights |= {"gain": np.ones(WIDTH), "bias": np.zeros(WIDTH)}
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(values.astype(np.float32), name)
        for name, values in weights.items()
    )
    onnx.save(model, path)


def tokenize(sentences: Sequence[str]) -> dict[str, NDArray[np.int64]]:
    texts = [" " + " ".join(re.findall(r"\w+", s.lower())) + "  " for s in sentences]
    ids = np.zeros((len(texts), max(map(len, texts)) - 2), np.int64)
    mask = np.zeros_like(ids)
    for row, text in enumerate(texts):
        for column in range(len(text) - 2):
            ids[row, column] = zlib.crc32(text[column : column + 3].encode()) % VOCABULARY
            mask[row, column] = 1
    return {"input_ids": ids, "attention_mask": mask}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the demo's small model.")
    parser.add_argument("path", type=Path)
    save(parser.parse_args().path)
