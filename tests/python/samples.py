"""Real sentences and pictures, prepared as the published models expect them."""

import numpy as np

MINILM = "Xenova/all-MiniLM-L6-v2"

SENTENCES = [
    "A man is playing a guitar on the street.",
    "Someone performs music outdoors.",
    "The committee postponed its decision on the harbour bridge until the engineers, who had "
    "asked for another month, could finish their report on the state of its foundations.",
    "Bread rises.",
]


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def minilm_path():
    return download(MINILM, "onnx/model.onnx")


def tokenize(repository, sentences):
    """Return token ids and a mask, padded to the longest sentence."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(download(repository, "tokenizer.json"))
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
    }


def random_tokens(batch, length, vocabulary=100):
    """Return token ids and a mask whose rows after the first end in padding."""
    rng = np.random.default_rng([batch, length])
    lengths = rng.integers(1, length + 1, (batch, 1))
    lengths[0] = length
    mask = (np.arange(length) < lengths).astype(np.int64)
    return {
        "input_ids": rng.integers(1, vocabulary, (batch, length)) * mask,
        "attention_mask": mask,
    }


def with_token_types(feed):
    return {**feed, "token_type_ids": np.zeros_like(feed["input_ids"])}


def pictures(names, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    """Return photographs that scikit-image ships, cropped to 224 x 224 and normalised."""
    from skimage import data, transform

    batch = []
    for name in names:
        picture = getattr(data, name)()
        side = min(picture.shape[:2])
        top, left = ((size - side) // 2 for size in picture.shape[:2])
        square = transform.resize(picture[top : top + side, left : left + side], (224, 224))
        batch.append(((square - mean) / std).transpose(2, 0, 1))
    return {"pixels": np.array(batch, np.float32)}
