"""Whole decoders: what a token costs, several conversations, and the examples."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import llama
import onnxruntime_ep_reprise as reprise
from harness import Session, assert_model_close, counting, run_options, to_device

EXAMPLES = Path(__file__).parents[3] / "examples"


def tiny(path, layers=2, bits=4, dtype=np.float32):
    config, rng = llama.Config(layers, 64, 160, 4, 2, 100, 1100), np.random.default_rng(0)

    def weights(name, shape):
        if len(shape) == 1 or name == "embed_tokens":
            return rng.uniform(-1, 2, shape).astype(dtype)
        matrix = rng.standard_normal(shape) / shape[1] ** 0.5
        return llama.quantize(matrix, dtype) if bits == 4 else matrix.astype(dtype)

    return config, llama.write(path / f"tiny-{layers}.onnx", config, weights, dtype)


class Dialogue:
    """A shared cache on the device, beside a growing one on the CPU provider."""

    def __init__(self, session, config, capacity, dtype=np.float32, seed=0, batch=1):
        self.session, self.rng, self.length = session, np.random.default_rng(seed), 0
        self.batch = batch
        self.binding = session.ort.io_binding()
        self.binding.bind_output("logits")
        self.past = {}
        for past, present in config.cache_names():
            cache = to_device(np.full(config.cache_shape(capacity, batch), np.nan, dtype))
            self.binding.bind_ortvalue_input(past, cache)
            self.binding.bind_ortvalue_output(present, cache)
            self.past[past] = np.zeros(config.cache_shape(0, batch), dtype)

    def add(self, count, graph_id=None):
        self.length += count
        feed = {
            "input_ids": self.rng.integers(0, 100, (self.batch, count)),
            "attention_mask": np.ones((self.batch, self.length), np.int64),
        }
        for name, array in feed.items():
            self.binding.bind_cpu_input(name, array)
        self.session.ort.run_with_iobinding(self.binding, run_options(graph_id))
        logits, *present = self.session.reference.run(feed | self.past)
        assert_model_close([self.binding.get_outputs()[0].numpy()], [logits])
        self.past = dict(zip(self.past, present, strict=True))


def unpack_projections(path):
    """Give queries, keys and values a product each, as Transformers.js' models do."""
    model = onnx.load(path)
    weights = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            node.input[:3] = [f"{node.input[0]}.{part}" for part in "qkv"]
        if not node.name.endswith("qkv_proj"):
            nodes.append(node)
            continue
        for part, first, last in ("q", 0, 64), ("k", 64, 96), ("v", 96, 128):
            names = [f"{name}.{part}" for name in (*node.input[1:], node.output[0])]
            for name, source in zip(names, node.input[1:], strict=False):
                piece = weights[source][first:last]
                model.graph.initializer.append(onnx.numpy_helper.from_array(piece, name))
            sizes = {"K": 64, "N": last - first, "bits": 4, "block_size": 32}
            inputs = [node.input[0], *names[:2]]
            nodes.append(
                onnx.helper.make_node("MatMulNBits", inputs, names[2:], domain=node.domain, **sizes)
            )
    model.graph.CopyFrom(
        onnx.helper.make_graph(
            nodes, "unpacked", model.graph.input, model.graph.output, model.graph.initializer
        )
    )
    return model


def normalize_queries_and_keys(path, dtype):
    """Make the layers Qwen3's, with an RMSNorm of each head as onnxruntime-genai writes it."""
    model = unpack_projections(path)
    nodes, rng = [], np.random.default_rng(1)

    def constant(name, array):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return name

    for node in model.graph.node:
        for number, width in enumerate((64, 32) if node.op_type == "GroupQueryAttention" else ()):
            x = node.input[number]
            for op, step, operand in (
                ("Reshape", "heads", np.array([0, -1, 16])),
                ("SimplifiedLayerNormalization", "unit", rng.uniform(-1, 2, 16).astype(dtype)),
                ("Reshape", "flat", np.array([0, -1, width])),
            ):
                inputs = [x, constant(f"{x}.{step}.operand", operand)]
                nodes.append(onnx.helper.make_node(op, inputs, [x := f"{x}.{step}"]))
            node.input[number] = x
        nodes.append(node)
    graph = model.graph
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, "qwen3", graph.input, graph.output, graph.initializer)
    )
    return model


FORMS = {
    "packed": lambda path, _: path,
    "unpacked": lambda path, _: unpack_projections(path),
    "qwen3": normalize_queries_and_keys,
}


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("bits", "dtype", "form", "tuning"),
    [
        (4, np.float16, "packed", "gpu"),
        (32, np.float32, "packed", "auto"),
        (4, np.float16, "unpacked", "auto"),
        (4, np.float16, "qwen3", "gpu"),
        (4, np.float32, "qwen3", "auto"),
    ],
)
def test_a_layer_takes_six_dispatches_at_small_batches(tmp_path, bits, dtype, form, tuning):
    dispatches = {}
    for layers in (2, 3):
        config, path = tiny(tmp_path, layers, bits, dtype)
        session = Session(FORMS[form](path, dtype), tuning=tuning, log_severity=3)
        for batch in (1, 2, 8):
            dialogue = Dialogue(session, config, 40, dtype, batch=batch)
            dialogue.add(1)
            with counting() as growth:
                dialogue.add(1)
            dispatches[batch, layers] = growth["dispatches"]
        assert growth["shader_compilations"] == 0, "the batches of 2 and 8 share their program"
    assert [dispatches[batch, 3] - dispatches[batch, 2] for batch in (1, 2, 8)] == [6, 6, 6]


def test_a_thousand_tokens_compile_and_allocate_nothing(tmp_path):
    config, path = tiny(tmp_path, layers=1)
    dialogue = Dialogue(Session(path, poisonScratch=0), config, 1024)
    dialogue.add(9)
    dialogue.add(1)
    with counting() as growth:
        for _ in range(1000):
            dialogue.add(1)
    assert (growth["shader_compilations"], growth["buffers_created"]) == (0, 0)
    assert growth["submits"] == 1000
    assert growth["captures"] < 10


@pytest.mark.sampled
def test_a_few_tokens_and_many_after_a_long_cache(tmp_path):
    config, path = tiny(tmp_path, layers=1)
    dialogue = Dialogue(Session(path), config, 300)
    for count in (200, 2, 4, 8, 9, 40):
        dialogue.add(count)


@pytest.mark.sampled
def test_decoding_at_each_size_of_batch(tmp_path):
    """The keys are split by the batch, and so are the rows of a product."""
    config, path = tiny(tmp_path, layers=1)
    session = Session(path, tuning="gpu")
    for batch in (2, 3, 5, 17):
        dialogue = Dialogue(session, config, 160, batch=batch)
        dialogue.add(150)
        dialogue.add(1)


def test_baseline_limits(tmp_path):
    config, path = tiny(tmp_path, dtype=np.float16)
    dialogue = Dialogue(Session(path, limits="baseline"), config, 30, np.float16)
    for count in (12, 1, 1):
        dialogue.add(count)


def test_conversations_have_graphs_of_their_own(tmp_path):
    config, path = tiny(tmp_path)
    session = Session(path, enableGraphCapture=1)
    dialogues = [Dialogue(session, config, 30 + seed, seed=seed) for seed in range(2)]

    def alive():
        graphs = reprise.stats()["graphs"]
        return sorted(g["id"] for g in graphs if g["session"] == graphs[-1]["session"])

    for number, dialogue in enumerate(dialogues):
        dialogue.add(5 + number, graph_id=1)
    for _ in range(3):
        for number, dialogue in enumerate(dialogues):
            dialogue.add(1, graph_id=10 + number)
    assert alive() == [1, 10, 11]
    session.ort.release_captured_graph(1)
    session.ort.release_captured_graph(10)
    assert alive() == [11]
    with counting() as growth:
        dialogues[1].add(1, graph_id=11)
    assert growth["buffers_created"] == growth["shader_compilations"] == 0
    dialogues[0].add(4, graph_id=1)


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=900)


@pytest.mark.full
def test_the_chat_example_in_4_bits():
    questions = ("What is the capital of France?", "What is the capital of Italy?")
    done = run_example("chat.py", "--bits", "4", "--max-tokens", "10", *questions)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout
    assert "Rome" in done.stdout


def write_good_morning(path):
    import soundfile

    from samples import download
    from test_piper import VOICE, VOICES, speaking

    voice = ort.InferenceSession(download(VOICES, VOICE), providers=["CPUExecutionProvider"])
    (sound,) = voice.run(None, speaking("ɡˈʊd mˈɔːɹnɪŋ tə juː."))  # noqa: RUF001
    soundfile.write(path, np.stack([sound.ravel()] * 2, 1), 22050)


@pytest.mark.full
def test_the_transcription_example(tmp_path):
    write_good_morning(tmp_path / "speech.flac")
    done = run_example("transcribe.py", tmp_path / "speech.flac")
    assert done.returncode == 0, done.stderr
    assert "good morning" in done.stdout.lower()
