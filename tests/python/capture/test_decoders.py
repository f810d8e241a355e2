"""GPT-2 and T5-small generate text with their caches on the device, checked at every step."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from exports import exported
from harness import Session, assert_model_close, bind, counting, run_bound
from samples import download, tokenize

pytestmark = pytest.mark.full

GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"


class Decoder:
    """Feeds `present` back as `past`: ours on the device, the reference's on the host."""

    def __init__(self, session, heads, cached):
        self.session = session
        self.outputs = [output.name for output in session.ort.get_outputs()]
        self.past = [name.replace("present", "past") for name in self.outputs[1:]]
        self.ours = dict.fromkeys(self.past, np.zeros((1, heads, cached, 64), np.float32))
        self.theirs = dict(self.ours)
        self.compilations = []

    def step(self, feed):
        """Return the likeliest next token."""
        binding = bind(self.session, feed | self.ours, dict.fromkeys(self.outputs, "webgpu"))
        with counting() as growth:
            outputs = run_bound(self.session, binding)
        self.compilations.append(growth["shader_compilations"])
        expected = self.session.reference.run(feed | self.theirs)
        assert_model_close(outputs, expected)
        self.ours = dict(zip(self.past, binding.get_outputs()[1:], strict=True))
        self.theirs = dict(zip(self.past, expected[1:], strict=True))
        return int(outputs[0][0, -1].argmax())


def text(repository, tokens):
    return Tokenizer.from_file(download(repository, "tokenizer.json")).decode(tokens)


def test_gpt2_with_a_growing_cache(alive):
    decoder = Decoder(
        Session(exported("decoders", "gpt2"), enableGraphCapture=1), heads=12, cached=0
    )
    tokens = tokenize(GPT2, ["Monday, Tuesday, Wednesday,"])["input_ids"][0].tolist()
    cached = 0
    for _ in range(6):
        feed = {
            "input_ids": np.array([tokens[cached:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(cached, len(tokens))[None],
        }
        cached = len(tokens)
        tokens.append(decoder.step(feed))
    assert "Thursday, Friday, Saturday" in text(GPT2, tokens)
    assert sum(decoder.compilations[2:]) == 0
    assert [graph["id"] for graph in alive()] == [0]


def test_t5_small_merged_decoder(capture):
    source = tokenize(T5, ["translate English to German: The house is wonderful."])
    (hidden,) = Session(exported("decoders", "t5_encoder")).check(source)
    session = Session(exported("decoders", "t5_merged_decoder"), enableGraphCapture=capture)
    decoder = Decoder(session, heads=8, cached=1)
    tokens = [0]
    for step in range(6):
        feed = {
            "input_ids": np.array([tokens[-1:]]),
            "encoder_attention_mask": source["attention_mask"],
            "encoder_hidden_states": hidden,
            "use_cache_branch": np.array([step > 0]),
        }
        tokens.append(decoder.step(feed))
    assert text(T5, tokens) == "Das Haus ist wunderbar."
    assert sum(decoder.compilations[3:]) == 0
