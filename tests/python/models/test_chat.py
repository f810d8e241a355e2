"""examples/chat.py, and its sampler."""

from itertools import islice

import numpy as np
import onnxruntime as ort
import pytest
import transformers
from onnx import parser

import chat
import smollm2
from generation import Batch
from harness import counting, open_session, to_device
from sampling import Sampler, Sampling
from test_architectures import HYBRID, build, pytorchs_tokens

CHANCES = np.array([0.05, 0.4, 0.02, 0.25, 0.13, 0.15])
DRAWS = 20_000


def sampler_of(sampling):
    text = """<ir_version: 10, opset_import: ["": 21]>
    decoder (float[rows, tokens, 6] x) => (float[rows, tokens, 6] logits) { logits = Neg(x) }"""
    return Sampler(open_session(parser.parse_model(text)), sampling)


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        (Sampling(), CHANCES == 0.4),
        (Sampling(1, seed=0), CHANCES),
        (Sampling(0.5, top_k=3, seed=0), CHANCES**2 * (CHANCES >= 0.15)),
        (Sampling(1, top_p=0.6, seed=0), CHANCES * (CHANCES >= 0.25)),
    ],
)
def test_tokens_are_drawn_by_their_chances(sampling, weights):
    # Only the last token's logits count.
    logits = np.tile(np.log([CHANCES[::-1], CHANCES], dtype=np.float32), (DRAWS, 1, 1))
    sampler, on_device = sampler_of(sampling), to_device(logits)
    with counting() as growth:
        tokens = sampler(on_device, DRAWS)
    assert growth["bytes_downloaded"] < logits.nbytes / 4
    shares = np.bincount(tokens, minlength=len(CHANCES)) / DRAWS
    np.testing.assert_array_equal(shares > 0, weights > 0)
    np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.015)


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return build(tmp_path_factory.mktemp("hybrid"), HYBRID, "fp32", "cpu")


def pytorchs_answer(model, text, count):
    prompt = [int(word[1:]) for word in text.split()]
    return " ".join(f"w{each}" for each in pytorchs_tokens(model, prompt, count))


def lines_of(capsys, folder, *arguments):
    assert chat.main(["--model", str(folder), "--max-tokens", "5", *arguments]) == 0
    return capsys.readouterr().out.splitlines()


@pytest.mark.full
def test_a_conversation_follows_the_chat_template(hybrid, capsys):
    model, folder = hybrid
    first = pytorchs_answer(model, "w1 w10 w11 w2", 5)
    second = pytorchs_answer(model, f"w1 w10 w11 w2 {first} w1 w12 w2", 5)
    assert lines_of(capsys, folder, "w10 w11", "w12") == [first, second]


@pytest.mark.full
def test_a_batch_answers_questions_of_different_lengths(hybrid, capsys):
    model, folder = hybrid
    questions = ("w10 w11 w12 w13", "w20", "w30 w31")
    pairs = [(f"> {each}", pytorchs_answer(model, f"w1 {each} w2", 5)) for each in questions]
    assert lines_of(capsys, folder, "--batch", *questions) == [*np.ravel(pairs)]


@pytest.mark.full
def test_a_seed_repeats_what_was_drawn(hybrid, capsys):
    drawn = [lines_of(capsys, hybrid[1], "--temperature=2", f"--seed={n}", "w9") for n in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


@pytest.mark.full
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--capacity=3"], "too long for --capacity"),
        (["--capacity=97"], "from 1 to 96"),
        (["--top-p=0"], "top-p above 0"),
        (["--model=missing"], "genai_config.json"),
    ],
)
def test_mistakes_are_named(hybrid, capsys, flags, cause):
    assert chat.main(["--model", str(hybrid[1]), *flags, "w9"]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("text", ["", '{"model": {"decoder": {"filename": null}}}'])
def test_a_damaged_configuration_is_named(tmp_path, capsys, text):
    (tmp_path / "genai_config.json").write_text(text)
    assert chat.main(["--model", str(tmp_path), "w9"]) == 2
    assert "genai_config.json is not valid" in capsys.readouterr().err


@pytest.mark.full
def test_a_model_without_embeddings_is_refused(tmp_path, capsys):
    _, folder = build(tmp_path, "LlamaForCausalLM", "fp32", "cpu", exclude_embeds="true")
    assert chat.main(["--model", str(folder), "w9"]) == 2
    assert "it takes inputs_embeds" in capsys.readouterr().err


@pytest.mark.full
def test_smollm2_gives_the_cpu_providers_64_tokens():
    decoder = smollm2.decoder(smollm2.FOLDER, 32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm2.REPOSITORY)
    asked = [[{"role": "user", "content": "Tell me a long story about a lighthouse."}]]
    prompts = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_dict=False)

    def tokens(session, device):
        batch = Batch(session, decoder, 1, 128, device)
        return np.ravel([*islice(batch.generate(prompts, Sampler(session, Sampling())), 64)])

    ours = tokens(open_session(decoder.path), "webgpu")
    cpu = ort.InferenceSession(decoder.path, providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(ours, tokens(cpu, "cpu"))
    assert len(set(ours)) > 20
