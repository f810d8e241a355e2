"""MatMulNBits and GatherBlockQuantized."""

import re

import ml_dtypes
import numpy as np
import pytest

from graphs import F16, F32, U8, Graph, anything, constant, integers, normal, uniform
from harness import ORT_ERRORS, Reference, Session, along, assert_close, check_dynamic, open_session


def packed(levels, bits):
    """Pack the last axis into bytes, the lowest field first."""
    count = 8 // bits
    levels = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % count)])
    fields = levels.reshape(*levels.shape[:-1], -1, count) << np.arange(0, 8, bits)
    return fields.sum(-1).astype(U8)


class Product:
    """A MatMulNBits node, and its definition in float64."""

    def __init__(self, bits, block, k, n, zeros, dtype=F32, level=0):
        rng, blocks = np.random.default_rng(0), -(-k // block)
        levels = rng.integers(0, 2**bits, (n, blocks, block))
        scales = (rng.uniform(-2, 2, (n, blocks)) / 2**bits / k**0.5).astype(dtype)
        points = {
            None: np.full((n, blocks), 2 ** (bits - 1)),
            "packed": rng.integers(0, 2**bits, (n, blocks)),
            "float": rng.uniform(0, 2**bits, (n, blocks)).astype(dtype),
        }[zeros]
        given = {"z": packed(points, bits) if zeros == "packed" else points} if zeros else {}
        self.bias = rng.standard_normal(n).astype(dtype)
        decoded = (levels - points[..., None].astype(float)) * scales[..., None]
        self.matrix = decoded.reshape(n, -1)[:, :k].T
        self.graph = Graph(
            f"""y = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = {bits}, block_size = {block},
                                              accuracy_level = {level}>
                (x, q, s, {"z" if zeros else '""'}, "", b)""",
            x=normal("rows", k, dtype=dtype),
            q=packed(levels, bits),
            s=scales,
            b=self.bias,
            **given,
        )

    def run(self, feed):
        return [(feed["x"] @ self.matrix + self.bias).astype(feed["x"].dtype)]


PRODUCTS = [
    (4, 32, 2048 + 96, 37, None),
    (4, 16, 48, 5, "packed"),
    (4, 16, 96, 70, "packed"),
    (4, 64, 200, 33, "float"),
    (4, 256, 128, 16, "packed", F16),
    (2, 16, 128, 19, "packed"),
    (2, 128, 300, 40, None, F16),
    (8, 16, 47, 9, "packed"),
    (8, 128, 640, 24, None),
]


@pytest.mark.parametrize("case", PRODUCTS, ids=str)
def test_matmul_n_bits(case):
    product = Product(*case)
    session = check_dynamic(product.graph, along("rows", 1, 45, 3), reference=product)
    assert len(session.programs) == 1


@pytest.mark.parametrize("options", [{}, {"limits": "baseline"}], ids=str)
@pytest.mark.parametrize("case", [(4, 32, 8192 + 160, 21, None, F16), (2, 32, 4096, 8, "packed")])
def test_the_kernel_for_gpus(case, options):
    product = Product(*case)
    Session(product.graph, {"rows": 1}, product, tuning="gpu", **options).check(rows=1)


@pytest.mark.sampled
@pytest.mark.parametrize("options", [{}, {"limits": "baseline"}, {"limits": "minimum"}], ids=str)
@pytest.mark.parametrize(
    ("rows", "case"),
    [
        (2, (4, 32, 8192 + 160, 21, None, F16)),
        (3, (2, 32, 4096, 8, "packed")),
        (4, (4, 16, 256, 300, "packed")),
        (7, (8, 64, 2048, 37, "float")),
    ],
)
def test_rows_share_the_decoding_of_a_weight(rows, case, options):
    product = Product(*case)
    session = Session(product.graph, {"rows": rows}, product, tuning="gpu", **options)
    session.check(rows=rows)
    (dispatch,) = (each for each in session.dispatches if each["kernel"] == "matvec")
    assert dispatch["variant"].startswith(f"q{case[0]} {min(rows, 4)}x")


@pytest.mark.sampled
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_four_rows_fit_the_least_workgroup_memory(bits):
    """A device with more does not notice."""
    product = Product(bits, 32, 1024, 1024, None)
    options = {"tuning": "gpu", "limits": "baseline", "backend": "webgpu"}
    session = Session(product.graph, {"rows": 4}, product, **options)
    session.check(rows=4)
    (dispatch,) = (each for each in session.dispatches if each["kernel"] == "matvec")
    arrays = re.findall(r"var<workgroup> \w+: array<(vec4)?[^,]+, (\d+)>", dispatch["shader"])
    assert 0 < sum(int(length) * (16 if vec4 else 4) for vec4, length in arrays) <= 16384


def test_every_count_of_a_few_rows():
    product = Product(4, 32, 512, 70, None)
    check_dynamic(product.graph, along("rows", *range(1, 10)), reference=product)


def test_the_definition_is_the_cpu_providers():
    check_dynamic(Product(4, 32, 96, 10, "packed").graph, along("rows", 2))


def look_up(attributes, data, scales, zeros=None):
    return Graph(
        f"""y = com.microsoft.GatherBlockQuantized<block_size = 16, {attributes}>
            (data, ids, s{"" if zeros is None else ", z"})""",
        data=data,
        ids=integers(-20, 20, 2, "count"),
        s=constant(uniform(0.5, 1, *scales)),
        **({} if zeros is None else {"z": zeros}),
    )


def nibbles(dtype, *shape):
    low = ml_dtypes.iinfo(dtype).min
    return np.random.default_rng(0).integers(low, low + 16, shape).astype(dtype)


def any_bytes(*shape):
    return constant(anything(U8, *shape))


LOOK_UPS = {
    "bytes of 4 bits": look_up("bits = 4", any_bytes(20, 24), (20, 3), any_bytes(20, 2)),
    "bytes of 8 bits": look_up("bits = 8", any_bytes(20, 40), (20, 3)),
    "bytes of 2 bits": look_up("bits = 2", any_bytes(20, 20), (20, 5), any_bytes(20, 2)),
    "int4": look_up("quantize_axis = -1", nibbles(ml_dtypes.int4, 20, 35), (20, 3)),
    "uint4, in blocks of rows": look_up(
        "gather_axis = 1, quantize_axis = 1",
        nibbles(ml_dtypes.uint4, 3, 21, 5),
        (3, 2, 5),
        nibbles(ml_dtypes.uint4, 3, 2, 5),
    ),
}


@pytest.mark.parametrize("name", LOOK_UPS)
def test_gather_block_quantized(name):
    graph = LOOK_UPS[name]
    session = check_dynamic(graph, along("count", 7, 1), reference=Reference(graph, numpy=False))
    session.check({"ids": np.array([[3, 1000], [-1000, 2**40]])})
    # The indices, and never the decoded table, are all that is stored.
    assert session.programs[0]["slot_bytes"] < 400


def test_group_indices_choose_each_rows_scale():
    """Against the definition, from which the CPU provider of ORT 1.32 departs."""
    rng, k, n = np.random.default_rng(0), 64, 5
    levels, scales = rng.integers(0, 16, (n, 4, 16)), rng.uniform(0.1, 1, (n, 4)).astype(F32)
    groups = rng.permutation(np.arange(k, dtype=np.int32) // 16)
    graph = Graph(
        f"""y = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = 4, block_size = 16>
            (x, q, s, "", g)""",
        x=normal(3, k),
        q=packed(levels, 4),
        s=scales,
        g=groups,
    )
    feed = graph.feed()
    expected = feed["x"] @ ((levels.reshape(n, k) - 8) * scales[:, groups]).T
    assert_close(Session(graph).run(feed), [expected.astype(F32)])


def bitsandbytes(kind, k, n, block, missing=0):
    rng = np.random.default_rng(0)
    return Graph(
        f"""y = com.microsoft.MatMulBnb4
            <K = {k}, N = {n}, block_size = {block}, quant_type = {kind}>(x, codes, absmax)""",
        x=normal(2, "rows", k),
        codes=rng.integers(0, 256, (k * n + 1) // 2 - missing, U8),
        absmax=(rng.uniform(1, 2, -(-k * n // block)) / k**0.5).astype(F32),
    )


@pytest.mark.parametrize("kind", [0, 1], ids=["fp4", "nf4"])
@pytest.mark.parametrize(("k", "n", "block"), [(128, 24, 64), (37, 9, 16)])
def test_bitsandbytes_weights(kind, k, n, block):
    session = Session(bitsandbytes(kind, k, n, block))
    for rows in (1, 35):
        session.check(rows=rows)
    assert len(session.kernels) == len(session.programs)


@pytest.mark.parametrize("kind", [0, 1], ids=["fp4", "nf4"])
def test_each_code_of_bitsandbytes_is_the_cpu_providers(kind):
    graph = bitsandbytes(kind, 16, 1, 16)
    graph.constants |= {"codes": U8(np.arange(8) * 0x22 + 1), "absmax": F32([1])}
    session, feed = Session(graph), {"x": np.eye(16, dtype=F32).reshape(2, 8, 16)}
    np.testing.assert_array_equal(session.run(feed), session.reference.run(feed))


def test_bitsandbytes_weights_that_are_too_few():
    graph = bitsandbytes(1, 32, 4, 16, missing=1)
    with pytest.raises(ORT_ERRORS, match="too short for 128 weights"):
        open_session(graph).run(None, graph.feed(rows=1))
