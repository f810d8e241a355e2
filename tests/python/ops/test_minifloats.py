"""Weights that are stored as 8-bit or 4-bit floats, against ml_dtypes' values for them."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from compiled import compile_model
from graphs import F8, F16, F32, U8, Graph, exactly, normal
from harness import (
    Reference,
    Session,
    along,
    assert_close,
    bind,
    check_dynamic,
    open_session,
    packing,
    run_bound,
    to_device,
)

FORMATS = ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]


def minifloat(name):
    return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))


@pytest.mark.parametrize("name", FORMATS)
def test_every_code(name):
    codes = np.arange(256, dtype=U8).view(minifloat(name))
    graph = Graph("y = DequantizeLinear(w, scale)", w=codes, scale=exactly(2))
    (output,) = Session(graph).run(graph.feed())
    np.testing.assert_array_equal(output, 2 * codes.astype(F32), strict=True)


def test_every_code_of_four_bits():
    codes = np.arange(16, dtype=U8).view(minifloat("FLOAT4E2M1"))[None]
    graph = Graph(
        "y = com.microsoft.GatherBlockQuantized<block_size = 16>(table, ids, scales)",
        table=codes,
        ids=exactly([0], np.int64),
        scales=np.ones((1, 1), F32),
    )
    (output,) = open_session(graph).run(None, graph.feed())
    np.testing.assert_array_equal(output, codes.astype(F32), strict=True)


def product(dtype=F32, k=48, n=20):
    rng = np.random.default_rng(0)
    return Graph(
        "reals = DequantizeLinear<axis = 1>(w, scales, zeros) y = MatMul(x, reals)",
        x=normal("rows", k, dtype=dtype),
        w=rng.standard_normal((k, n)).astype(minifloat(FORMATS[0])),
        scales=(2.0 ** rng.integers(-4, -1, n)).astype(dtype),
        zeros=np.zeros(n, minifloat(FORMATS[0])),
    )


@pytest.mark.parametrize("dtype", [F32, F16])
def test_a_product_decodes_the_weights_as_it_loads_them(dtype):
    graph = product(dtype)
    session = check_dynamic(graph, along("rows", 1, 33), reference=Reference(graph, numpy=False))
    assert len(session.kernels) == len(session.programs) * (1 + len(packing(dtype)))


@pytest.mark.parametrize(("block", "scales"), [(16, (9, 3)), (0, (9, 1)), (0, (1, 1))])
@pytest.mark.parametrize("name", [FORMATS[0], "FLOAT4E2M1"])
def test_a_table_of_embeddings(name, block, scales):
    rng = np.random.default_rng(0)
    table = (3 * rng.standard_normal((9, 40))).astype(minifloat(name))
    scales, ids = rng.uniform(0.5, 2, scales).astype(F32), np.array([[8, 0], [-2, 3]])
    graph = Graph(
        f"y = com.microsoft.GatherBlockQuantized<block_size = {block}>(table, ids, scales)",
        table=table,
        ids=exactly(ids, np.int64),
        scales=scales,
    )
    reals = table.astype(F32) * np.repeat(scales, block or 40, 1)[:, :40]
    assert_close(open_session(graph).run(None, graph.feed()), [reals[ids]])


def test_a_compiled_model_with_a_large_weight(tmp_path):
    graph = product(k=1100, n=1000)
    session, feed = open_session(compile_model(graph, tmp_path / "c.onnx")), graph.feed(rows=2)
    assert_close(session.run(None, feed), Reference(graph).run(feed))


def test_an_input_is_decoded_on_the_device_and_a_compiled_model_still_takes_it(tmp_path):
    codes = np.arange(100, dtype=U8).view(F8)
    graph = Graph("reals = Cast<to = 1>(x) y = Neg(reals)", x=exactly(codes, F8))
    compiled = compile_model(graph, tmp_path / "c.onnx", allow_cpu=True)
    plain = Session(graph, on_web=False)
    for session in plain, Session(compiled, reference=graph, allow_cpu=True):
        binding = bind(session, {"x": to_device(codes)}, {"y": "cpu"})
        assert_close(run_bound(session, binding), [-codes.astype(F32)])


def test_activations_go_to_the_cpu():
    graph = Graph(
        "[first] t = Tanh(x) [q] q = QuantizeLinear(t, s, z) [dq] y = DequantizeLinear(q, s, z)",
        x=exactly([0.3, -1, 2]),
        s=F32(0.1),
        z=np.zeros((), minifloat(FORMATS[0])),
    )
    session = Session(graph, allow_cpu=True)
    session.check()
    assert session.cpu_nodes == {"q", "dq"}
