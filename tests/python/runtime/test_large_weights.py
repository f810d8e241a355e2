"""Large weights: the host gives up its copy, and a model may pass 2 GB."""

import sys
from pathlib import Path

import numpy as np
import pytest

import llama
from graphs import U8, Graph, constant, integers, normal, weights
from harness import Reference, Session, assert_model_close, in_subprocess, open_session


def test_another_layout_is_made_from_the_devices_copy():
    graph = Graph(
        """y = If(look_up) <
               then_branch = rows () => (float[2, 600] a) { a = Gather(table, ids) },
               else_branch = product () => (float[2, 600] b) { b = Gemm<transB = 1>(x, table) }>""",
        look_up=integers(0, 2, dtype=np.bool_),
        ids=integers(0, 600, 2),
        x=normal(2, 600),
        table=weights(600, 600, fan_in=600),
    )
    session = Session(graph)
    for look_up in (True, False, True):
        session.check(graph.feed() | {"look_up": np.array(look_up)})


def packed_or_plain(packed, *names):
    """One branch reads the weights packed, and the other a few rows of each, as they are."""
    rows = "\n".join(f"g_{name} = Gather({name}, ids)" for name in names)
    return f"""y = If(look_up) <
        then_branch = rows () => (float[?, ?] a) {{
            {rows}
            all = Concat <axis = 0> ({", ".join(f"g_{name}" for name in names)})
            a = Cast <to = 1> (all) }},
        else_branch = product () => (float[?, ?] b) {{ {packed} }}>"""


MATRIX = weights(516, 1100, fan_in=516)
PACKINGS = {
    "transposed": ("b = Gemm <transB = 1> (x, w)", {"x": normal(2, 1100), "w": MATRIX}),
    "joined": (
        "p = MatMul(x, w)  q = MatMul(x, v)  t = Transpose(q)  b = MatMul(p, t)",
        {"x": normal(2, 516, std=0.2), "w": MATRIX, "v": MATRIX},
    ),
    "in words": (
        "i = MatMulInteger(x, w)  b = Cast <to = 1> (i)",
        {
            "x": integers(0, 9, 2, 1031, dtype=U8),
            "w": constant(integers(0, 255, 1031, 1030, dtype=U8)),
        },
    ),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_packed_weight_is_unpacked_from_the_devices_copy(packing):
    packed, tensors = PACKINGS[packing]
    graph = Graph(
        packed_or_plain(packed, *(name for name in tensors if name != "x")),
        look_up=integers(0, 2, dtype=np.bool_),
        ids=integers(0, 516, 40),
        **tensors,
    )
    session = Session(graph, programCache=0)
    for look_up in (False, True, False):
        session.check(graph.feed() | {"look_up": np.array(look_up)})


def resident_bytes():
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmRSS"].split()[0]) * 1024


def decode_with_2_gb_of_weights(folder):
    rng = np.random.default_rng(0)

    def drawn(_, shape):
        return rng.standard_normal(shape, np.float32) / shape[-1] ** 0.5

    config = llama.Config(5, 1024, 36 * 1024, 8, 2, 100, 16)
    path = llama.write(Path(folder) / "large.onnx", config, drawn)
    size = path.with_name("large.onnx.data").stat().st_size
    assert size > 2**31
    feed = {"input_ids": np.array([[7]]), "attention_mask": np.ones((1, 1), np.int64)}
    feed |= {name: np.zeros(config.cache_shape(0), np.float32) for name, _ in config.cache_names()}
    before = resident_bytes()
    session = open_session(path)
    outputs = session.run(None, feed)
    # One copy is the device's, where that is the processor.
    assert resident_bytes() - before < 1.6 * size
    del session
    assert_model_close(outputs, Reference(path).run(feed))


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_model_above_2_gb_whose_weights_pass_a_binding(tmp_path):
    try:
        in_subprocess(decode_with_2_gb_of_weights, str(tmp_path))
    finally:
        (tmp_path / "large.onnx.data").unlink(missing_ok=True)
