"""The Vulkan backend's kernels for matrix units, against float64."""

import numpy as np
import pytest

from graphs import F16, F32, Graph, constant, integers, normal, uniform, weights
from harness import Reference, Session, along, check_dynamic, check_static
from test_block_quantized import Product
from test_language_models import tiny

VULKAN = {"backend": "vulkan"}
TILES = ["32x32x16/m16x16/1/1", "16x16x64/m16x16/4/1", "32x32x32/m32x16/2/3"]


def on_matrix_units(session, kernel):
    """For each of the session's dispatches of `kernel`, whether it multiplies matrices of f16."""
    return ["m" in d["variant"] for d in session.dispatches if d["kernel"] == kernel]


@pytest.mark.sampled
@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("transposed", [(0, 0), (1, 1)])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(64, 192, 64), (37, 100, 51)])
def test_products_with_an_epilogue(tile, transposed, rows, depth, columns):
    graph = Graph(
        f"p = Gemm<transA = {transposed[0]}, transB = {transposed[1]}>(a, b, c)\ny = Tanh(p)",
        a=normal(*(rows, depth)[:: -1 if transposed[0] else 1], dtype=F16),
        b=normal(*(depth, columns)[:: -1 if transposed[1] else 1], dtype=F16, std=depth**-0.5),
        c=constant(normal(columns, dtype=F16)),
    )
    assert on_matrix_units(check_static(graph, tuning=tile, **VULKAN), "matmul") == [True]


def test_dynamic_sizes_and_batches():
    graph = Graph(
        "y = MatMul(a, b)",
        a=normal(2, "rows", "depth", dtype=F16, std=0.2),
        b=normal(2, "depth", "columns", dtype=F16),
    )
    sizes = [(70, 33, 40), (9, 1, 13), (0, 8, 8), (33, 64, 129)]
    runs = [dict(zip(("rows", "depth", "columns"), size, strict=True)) for size in sizes]
    assert on_matrix_units(check_dynamic(graph, runs, **VULKAN), "matmul") == [True]


@pytest.mark.sampled
@pytest.mark.parametrize(("channels", "group"), [(3, 1), (16, 1), (24, 2)])
def test_convolution(channels, group):
    graph = Graph(
        f"c = Conv<pads = [1, 1, 1, 1], group = {group}>(x, w)\nr = Relu(c)\n"
        "y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(r, v)",
        x=integers(-2, 3, 2, channels, 9, 11, dtype=F16),
        w=constant(integers(-2, 3, 32, channels // group, 3, 3, dtype=F16)),
        v=weights(24, 32, 3, 3, fan_in=32 * 9 * 400, dtype=F16),
    )
    assert on_matrix_units(check_static(graph, **VULKAN), "matmul") == [True, True]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("bits", "block", "depth", "zeros"),
    [(4, 32, 256, None), (2, 16, 72, "packed"), (8, 64, 200, "float")],
)
def test_quantised_prompts(bits, block, depth, zeros):
    product = Product(bits, block, depth, 40, zeros, F16)
    session = check_static(product.graph, {"rows": 50}, reference=product, **VULKAN)
    assert on_matrix_units(session, "matmul") == [True]


def test_the_rows_of_a_quantised_prompt_are_stored_in_f16():
    rng = np.random.default_rng(0)
    graph = Graph(
        """n = LayerNormalization(x, g)
           y = com.microsoft.MatMulNBits<K = 64, N = 8, bits = 4, block_size = 32>(n, q, s)""",
        x=normal(64, 64, dtype=F16),
        g=constant(uniform(0.5, 1.5, 64, dtype=F16)),
        q=rng.integers(0, 256, (8, 2, 16), np.uint8),
        s=rng.uniform(0.01, 0.02, (8, 2)).astype(F16),
    )
    session = check_static(
        graph, reference=Reference(graph, numpy=False), tuning=TILES[0], **VULKAN
    )
    assert on_matrix_units(session, "matmul") == [True]
    assert session.programs[0]["slot_bytes"] == 64 * 64 * 2


def test_sums_are_f32():
    """In f16, a sum of ones stops at 2048."""
    graph = Graph(
        "y = MatMul(a, b)", a=uniform(1, 1, 16, 4096, dtype=F16), b=np.ones((4096, 16), F16)
    )
    assert on_matrix_units(check_static(graph, **VULKAN), "matmul") == [True]


def test_f32_is_rounded_only_when_the_user_allows_it():
    graph = Graph("y = MatMul(x, w)", x=normal(40, 256), w=weights(256, 48, fan_in=256))
    errors = {}
    for precision in ("ieee", "f32", "f16"):
        session = Session(graph, precision=precision, **VULKAN)
        inputs = graph.feed()
        (y,), (exact,) = session.run(inputs), session.reference.run(inputs)
        errors[precision] = np.linalg.norm(y - exact) / np.linalg.norm(exact)
        assert y.dtype == F32
        assert on_matrix_units(session, "matmul") == [precision == "f16"]
    assert errors["ieee"] < 1e-6
    assert errors["f32"] < 1e-5
    assert 1e-5 < errors["f16"] < 1e-3


def test_attention_that_the_model_widens_keeps_f32_accuracy():
    graph = Graph(
        """a = Cast<to = 1>(q)  b = Cast<to = 1>(k)  c = Cast<to = 1>(v)
           s = MatMul(a, b)  w = Softmax(s)  y = MatMul(w, c)""",
        q=normal(2, 32, 16, dtype=F16),
        k=normal(2, 16, 32, dtype=F16),
        v=normal(2, 32, 16, dtype=F16),
    )
    assert on_matrix_units(check_static(graph, **VULKAN), "attention") == [False]


@pytest.mark.parametrize(("dtype", "precision"), [(F16, "f32"), (F32, "f16")])
def test_bf16_is_never_rounded_to_f16(dtype, precision):
    graph = Graph(
        """b = Cast<to = 16>(x)  a = Cast<to = 1>(b)  v = Cast<to = 1>(w)  y = MatMul(a, v)""",
        x=uniform(65504, 65504, 16, 16, dtype=dtype),
        w=uniform(1, 1, 16, 16, dtype=dtype),
    )
    session = Session(graph, precision=precision, **VULKAN)
    np.testing.assert_array_equal(session.run(graph.feed())[0], np.full((16, 16), 16 * 65536))


@pytest.mark.parametrize("order", [1, -1])
def test_a_product_of_f32_does_not_share_the_kernel_of_widened_halves(order):
    products = [
        "c = Abs(u)  e = Abs(v)  z = MatMul(c, e)",
        "a = Cast<to = 1>(p)  b = Cast<to = 1>(q)  y = MatMul(a, b)",
    ]
    graph = Graph(
        "\n".join(products[::order]),
        outputs="y z a b c e",
        p=uniform(0, 1, 64, 64, dtype=F16),
        q=uniform(0, 1, 64, 64, dtype=F16),
        u=uniform(1e5, 2e5, 64, 64),
        v=uniform(0, 1, 64, 64),
    )
    assert sorted(on_matrix_units(check_static(graph, **VULKAN), "matmul")) == [False, True]


def test_without_a_matrix_unit_the_ordinary_kernels_run():
    graph = Graph(
        "y = MatMul(x, w)", x=normal(40, 64, dtype=F16), w=weights(64, 48, fan_in=64, dtype=F16)
    )
    assert on_matrix_units(check_static(graph, limits="baseline", **VULKAN), "matmul") == [False]


@pytest.mark.sampled
@pytest.mark.parametrize(("head", "value", "causal"), [(64, 64, 0), (20, 44, 1), (128, 128, 1)])
def test_attention(head, value, causal):
    graph = Graph(
        f"y = Attention<is_causal = {causal}>(q, k, v)",
        opset=23,
        q=normal(2, 4, "length", head, dtype=F16),
        k=normal(2, 2, "length", head, dtype=F16),
        v=normal(2, 2, "length", value, dtype=F16),
    )
    session = check_dynamic(graph, along("length", 150, 17, 64, 65), **VULKAN)
    assert on_matrix_units(session, "attention") == [True]


@pytest.mark.full
def test_a_quantised_decoder_runs_its_prompt_on_matrix_units(tmp_path):
    config, path = tiny(tmp_path, layers=1, dtype=F16)
    empty = np.zeros(config.cache_shape(0), F16)
    feed = {name: empty for name, _ in config.cache_names()}
    feed |= {"input_ids": np.arange(40)[None], "attention_mask": np.ones((1, 40), np.int64)}
    session = Session(path, **VULKAN)
    session.check(feed)
    assert on_matrix_units(session, "attention") == [True]
    assert on_matrix_units(session, "matmul") == [True] * 5


def test_decomposed_attention_with_a_mask():
    graph = Graph(
        "s = MatMul(q, k)\nm = Add(s, mask)\nw = Softmax(m)\ny = MatMul(w, v)",
        q=normal(2, 3, 70, 32, dtype=F16, std=0.3),
        k=normal(2, 3, 32, 100, dtype=F16),
        v=normal(2, 3, 100, 32, dtype=F16),
        mask=uniform(-20, 0, 2, 1, 70, 100, dtype=F16),
    )
    assert on_matrix_units(check_static(graph, **VULKAN), "attention") == [True]
