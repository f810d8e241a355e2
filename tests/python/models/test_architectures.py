"""Every architecture that onnxruntime-genai's model builder writes, wholly on the device."""

import inspect
import json
import re
from itertools import islice

import numpy as np
import onnxruntime as ort
import pytest
import torch

from exports import genai_builder
from exports.genai_builder import ARCHITECTURES, CONTEXT, DECODERS, VOCABULARY, WINDOW
from generation import Batch, Decoder
from harness import assert_model_close, counting, open_session, programs_run
from sampling import Sampler, Sampling

CAPACITY = 48
# The prompt, a second one, and tokens: together they pass the window several times.
STEPS = (WINDOW + 3, 1, 1, 5, *[1] * (WINDOW + 2))
# It has linear attention, a convolution, experts and a multimodal rotary embedding.
HYBRID = "Qwen3_5MoeForConditionalGeneration"
PROMPT = [5, 17, 42]
# The CPU provider lacks GeGLU in MoE, and the norms of queries and keys in GroupQueryAttention.
NOT_ON_CPU = {"cpu": {"Gemma4ForConditionalGeneration"}}
NOT_ON_CPU["webgpu"] = NOT_ON_CPU["cpu"] | {
    "Gemma3ForCausalLM",
    "Gemma3ForConditionalGeneration",
    "Lfm2AudioForConditionalGeneration",
    "Lfm2ForCausalLM",
    "Lfm2MoeForCausalLM",
    "Lfm2VlForConditionalGeneration",
    "Qwen3ForCausalLM",
}


def on_device(folder, rows, **options):
    decoder = Decoder.read(folder)
    session = open_session(decoder.path, log_severity=3, poisonScratch=1, **options)
    return Batch(session, decoder, rows, CAPACITY, "webgpu")


def on_cpu(folder, rows):
    decoder, settings = Decoder.read(folder), ort.SessionOptions()
    settings.log_severity_level = 3
    session = ort.InferenceSession(decoder.path, settings, ["CPUExecutionProvider"])
    return Batch(session, decoder, rows, CAPACITY, "cpu")


def logits_of(batch, ids, steps=STEPS):
    pieces = np.split(ids, np.cumsum(steps)[:-1], axis=1)
    logits = [np.array(batch.add(piece).numpy()) for piece in pieces]
    return np.hstack([each.reshape(len(ids), -1, VOCABULARY) for each in logits])


def random_ids(rows):
    return np.random.default_rng(0).integers(1, VOCABULARY, (rows, sum(STEPS)))


def pytorchs_logits(model, ids):
    with torch.no_grad():
        return model(input_ids=torch.tensor(ids)).logits.numpy()


def pytorchs_tokens(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(pytorchs_logits(model, [ids])[0, -1].argmax()))
    return ids[len(prompt) :]


def greedy_tokens(batch, count):
    steps = batch.generate([PROMPT], Sampler(batch.session, Sampling()))
    return [token for (token,) in islice(steps, count)]


def build(folder, architecture, precision, provider, **options):
    model = genai_builder.save_checkpoint(architecture, folder / "checkpoint")
    built = genai_builder.build(
        folder / "checkpoint", folder / "onnx", precision, provider, **options
    )
    return model, built


def assert_logits_close(logits, expected):
    # Phi-3-small gives unused tokens the lowest number, which would hide any error in a norm.
    used = expected != np.finfo(expected.dtype).min
    np.testing.assert_array_equal(logits[~used], expected[~used])
    assert_model_close([logits[used]], [expected[used]])


def compare_with_cpu(folder):
    ours, theirs, ids = on_device(folder, 1), on_cpu(folder, 1), random_ids(1)
    assert_logits_close(logits_of(ours, ids), logits_of(theirs, ids))
    return ours, theirs


def compare_with_pytorch(folder, model, rows):
    ours, ids = on_device(folder, rows), random_ids(rows)
    assert_model_close([logits_of(ours, ids)], [pytorchs_logits(model, ids)])
    return ours


def assert_tokens_are_replayed(batch):
    token = np.array([[7]] * batch.rows)
    with counting() as growth:
        for _ in range(4):
            batch.add(token)
    assert (growth["shader_compilations"], growth["buffers_created"]) == (0, 0)
    assert growth["submits"] == 4


def hybrid_first(names):
    return sorted(names, key=lambda name: name != HYBRID)


@pytest.mark.sampled
@pytest.mark.parametrize("architecture", hybrid_first(DECODERS))
@pytest.mark.parametrize("provider", ["cpu", "webgpu"])
def test_logits_and_greedy_tokens(tmp_path, architecture, provider):
    if architecture in NOT_ON_CPU[provider]:
        model, folder = build(tmp_path, architecture, "fp32", provider)
        ours, expected = compare_with_pytorch(folder, model, 1), pytorchs_tokens(model, PROMPT, 12)
    else:
        # In f16, two tokens or two experts tie often enough that no two providers choose alike.
        _, folder = build(tmp_path, architecture, "int4", provider, use_webgpu_fp32="true")
        ours, theirs = compare_with_cpu(folder)
        expected = greedy_tokens(theirs, 12)
    assert_tokens_are_replayed(ours)
    assert greedy_tokens(ours, 12) == expected


@pytest.mark.sampled
@pytest.mark.parametrize("architecture", hybrid_first(DECODERS))
@pytest.mark.parametrize(("provider", "rows"), [("cpu", 2), ("webgpu", 1)])
def test_long_prompts_run_in_chunks(tmp_path, architecture, provider, rows):
    steps, ids = (19, 28, 1), np.random.default_rng(0).integers(1, VOCABULARY, (rows, CAPACITY))
    if architecture in NOT_ON_CPU[provider]:
        model, folder = build(tmp_path, architecture, "fp32", provider)
        expected = pytorchs_logits(model, ids)
    else:
        _, folder = build(tmp_path, architecture, "int4", provider, use_webgpu_fp32="true")
        expected = np.concatenate([logits_of(on_cpu(folder, 1), row[None], steps) for row in ids])
    ours = on_device(folder, rows, promptChunk=16)
    with counting() as growth:
        assert_logits_close(logits_of(ours, ids, steps), expected)
    # Phi-3-small has SparseAttention.
    assert programs_run(growth) == (3 if "Small" in architecture else 5)


def test_no_decoder_of_the_builder_is_left_out():
    source = inspect.getsource(genai_builder.builder.create_model)
    assert set(re.findall(r'architectures\[0\] == "(\w+)"', source)) - set(DECODERS) == {
        "ChatGLMForConditionalGeneration",  # Another name of ChatGLMModel.
        "PhiMoEForCausalLM",  # The builder turns to CUDA, whichever provider is asked for.
        "WhisperForConditionalGeneration",  # It takes speech.
    }


@pytest.mark.full
@pytest.mark.parametrize("provider", ["cpu", "webgpu"])
def test_phi_3_with_one_rotary_table(tmp_path, provider):
    """The builder has another class for it than for Phi-3 with a long context."""
    short = {"original_max_position_embeddings": CONTEXT, "rope_parameters": None}
    checkpoint, folder = tmp_path / "checkpoint", tmp_path / "onnx"
    genai_builder.save_checkpoint("Phi3ForCausalLM", checkpoint, sliding_window=WINDOW, **short)
    genai_builder.build(checkpoint, folder, "int4", provider, use_webgpu_fp32="true")
    ours, theirs = compare_with_cpu(folder)
    assert_tokens_are_replayed(ours)
    assert greedy_tokens(ours, 12) == greedy_tokens(theirs, 12)


@pytest.mark.full
@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if "Moe" in name])
def test_two_rows_of_unrounded_weights_give_pytorchs_logits(tmp_path, architecture):
    model, folder = build(tmp_path, architecture, "fp32", "cpu")
    compare_with_pytorch(folder, model, 2)


@pytest.mark.full
@pytest.mark.parametrize(
    "architecture",
    ["LlamaForCausalLM", HYBRID, "Gemma4UnifiedForConditionalGeneration", "Phi3SmallForCausalLM"],
)
def test_logits_in_f16(tmp_path, architecture):
    ours, _ = compare_with_cpu(build(tmp_path, architecture, "int4", "webgpu")[1])
    assert_tokens_are_replayed(ours)


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["int8_per_tensor", "int8_per_channel", "int4_per_channel"])
def test_quantized_caches(tmp_path, scheme):
    scale = 4 / (127 if scheme.startswith("int8") else 7)
    scales = scale if scheme.endswith("tensor") else np.linspace(scale / 2, scale, 32).tolist()
    file = tmp_path / "scales.json"
    file.write_text(json.dumps({"scales": {"k_scales": [scales] * 2, "v_scales": [scales] * 2}}))
    options = {"kv_cache_quant_scheme": scheme, "kv_cache_scale_file": file}
    compare_with_cpu(build(tmp_path, "LlamaForCausalLM", "fp32", "cpu", **options)[1])


@pytest.mark.full
def test_an_fp8_cache_is_near_pytorchs_logits(tmp_path):
    file = tmp_path / "scales.json"
    file.write_text(json.dumps({"scales": {"k_scales": [0.01] * 2, "v_scales": [0.01] * 2}}))
    options = {"kv_cache_quant_scheme": "fp8_per_tensor", "kv_cache_scale_file": file}
    model, folder = build(tmp_path, "LlamaForCausalLM", "fp32", "cpu", **options)
    ids = random_ids(1)
    logits, expected = logits_of(on_device(folder, 1), ids), pytorchs_logits(model, ids)
    # Three bits of mantissa move a key or a value by up to a sixteenth.
    assert np.linalg.norm(logits - expected) < np.linalg.norm(expected) / 16


@pytest.mark.full
def test_a_window_of_states_gives_pytorchs_logits(tmp_path):
    model, folder = build(tmp_path, HYBRID, "fp32", "cpu", state_window=3)
    assert_tokens_are_replayed(compare_with_pytorch(folder, model, 1))


@pytest.mark.full
@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "Gemma2ForCausalLM"])
def test_a_paged_cache_gives_the_logits_of_a_contiguous_one(tmp_path, architecture):
    _, contiguous = build(tmp_path / "contiguous", architecture, "int4", "webgpu")
    options = {"use_paged_attention": "true", "paged_block_size": 16}
    _, paged = build(tmp_path / "paged", architecture, "int4", "webgpu", **options)
    ours, ids = on_device(paged, 2), random_ids(2)
    expected = [logits_of(on_cpu(contiguous, 1), row[None]) for row in ids]
    assert_model_close([logits_of(ours, ids)], [np.concatenate(expected)])
    assert_tokens_are_replayed(ours)
