"""Decoders as Optimum exports them and Transformers.js converts them: a Concat cache, and masks."""

import numpy as np
import onnx
import pytest

from exports.optimum_decoders import VOCABULARY, export_all
from harness import MODEL_TOLERANCES, Session, bind, counting, pairs
from hosts import among_hosts

pytestmark = pytest.mark.full

# Past the lengths at which attention starts to split its keys.
TOKENS = 70


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("optimum")
    among_hosts(export_all, str(folder))
    return folder


def decode(session, tokens, mask, tolerance):
    """Yield each step's greedy tokens from Reprise, whose cache stays on the device, and the CPU.

    Both go on with the CPU's token, and each with its own cache.
    """
    theirs = {
        each.name: np.zeros((len(tokens), each.shape[1], 0, each.shape[3]), np.float32)
        for each in session.ort.get_inputs()
        if each.name.startswith("past")
    }
    ours, places = theirs, {each.name: "webgpu" for each in session.ort.get_outputs()}
    while True:
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :].copy()
        feed = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        binding = bind(session, feed | ours, places | {"logits": "cpu"})
        session.ort.run_with_iobinding(binding)
        logits, *present = binding.get_outputs()
        expected, *their_present = session.reference.run(feed | theirs)
        ours, theirs = (dict(zip(theirs, each, strict=True)) for each in (present, their_present))

        ((last, wanted),) = pairs([logits.numpy()[:, -1]], [expected[:, -1]])
        assert np.linalg.norm(last - wanted) <= tolerance * np.linalg.norm(wanted)
        yield last.argmax(-1).tolist(), wanted.argmax(-1).tolist()
        tokens = wanted.argmax(-1)[:, None]
        mask = np.concatenate([mask, np.ones_like(tokens)], 1)


@pytest.mark.parametrize(
    "name",
    [
        "llama/model",
        "llama/q4",
        "llama/fp16",
        "llama/q4f16",
        "qwen2/model",
        "qwen2/q4f16",
        "gpt2/q4f16",
    ],
)
def test_greedy_decoding(exported, name):
    path = exported / f"{name}.onnx"
    assert any(node.op_type == "MatMulNBits" for node in onnx.load(path).graph.node) == (
        "q4" in name
    )
    session, dtype = Session(path), "float16" if "16" in name else "float32"
    assert not session.cpu_nodes

    prompt = np.random.default_rng(0).integers(0, VOCABULARY, (2, 6))
    # One row, or two with the second padded on the left.
    mask = np.array([[1] * 6, [0, 0, 1, 1, 1, 1]])[: 2 if "qwen2" in name else 1]
    steps = decode(session, prompt[: len(mask)], mask, MODEL_TOLERANCES[dtype])
    chosen = [next(steps), next(steps)]
    with counting() as growth:
        chosen += [next(steps) for _ in range(TOKENS)]
    assert growth["shader_compilations"] == 0
    assert growth["dispatches"] > TOKENS
    if len(mask) == 1:
        kernels = [each["kernel"] for each in session.programs[-1]["dispatches"]]
        first, second = (at for at, kernel in enumerate(kernels) if kernel == "attention")
        assert second - first == 6
    if dtype == "float32":
        ours, theirs = zip(*chosen, strict=True)
        assert ours == theirs
