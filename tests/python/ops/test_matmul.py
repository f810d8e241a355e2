"""Gemm and MatMul: every attribute, broadcast and kernel, at sizes that divide nothing."""

import numpy as np
import pytest

from graphs import F16, F32, I32, I64, U32, Graph, constant, integers, normal, type_name, uniform
from harness import (
    WORKGROUP_MEMORY,
    Reference,
    Session,
    along,
    assert_close,
    check_dynamic,
    check_static,
    packing,
)

full = pytest.mark.full
each_float = pytest.mark.parametrize("dtype", [F32, F16], ids=type_name)
f16_is_slow = pytest.mark.parametrize("dtype", [F32, pytest.param(F16, marks=full)], ids=type_name)
each_b = pytest.mark.parametrize("b_is_constant", [False, True], ids=["variable", "constant"])
each_device = pytest.mark.parametrize(
    "options", [{}, {"tuning": "gpu"}, {"limits": "baseline"}], ids=["auto", "gpu", "baseline"]
)
each_tuning = pytest.mark.parametrize("tuning", ["auto", "gpu"])


def gemm(m, n, k, dtype=F32, b_is_constant=False, c=None, opset=21, **attributes):
    b = normal(*((n, k) if attributes.get("transB") else (k, n)), dtype=dtype, std=0.2)
    tensors = {
        "a": normal(*((k, m) if attributes.get("transA") else (m, k)), dtype=dtype),
        "b": constant(b) if b_is_constant else b,
    }
    if c is not None:
        tensors["c"] = (
            constant(normal(*c, dtype=dtype)) if b_is_constant else normal(*c, dtype=dtype)
        )
    attributes = {"alpha": 1.0, **attributes}
    text = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    return Graph(f"y = Gemm<{text}>({', '.join(tensors)})", opset, **tensors)


def matmul(a, b, dtype=F32, b_is_constant=False):
    b = normal(*b, dtype=dtype, std=0.2)
    return Graph(
        "y = MatMul(a, b)", a=normal(*a, dtype=dtype), b=constant(b) if b_is_constant else b
    )


@pytest.mark.sampled
@each_float
@each_b
@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("trans_b", [0, 1])
def test_gemm_transposes(dtype, b_is_constant, trans_a, trans_b):
    attributes = {"transA": trans_a, "transB": trans_b, "alpha": 0.5, "beta": -2.0}
    check_static(gemm(37, 29, 43, dtype, b_is_constant, c=(29,), **attributes))


@f16_is_slow
@each_b
@pytest.mark.parametrize("c", [None, (), (1,), (12,), (1, 1), (1, 12), (19, 1), (19, 12)], ids=str)
def test_gemm_broadcasts_c(dtype, b_is_constant, c):
    check_static(gemm(19, 12, 20, dtype, b_is_constant, c, beta=0.75))


@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (0.0, 1.0), (-1.5, 0.0), (1e-3, 100.0)])
def test_gemm_scales(alpha, beta):
    check_static(gemm(9, 7, 11, c=(9, 7), alpha=alpha, beta=beta))


@pytest.mark.parametrize("opset", [9, 11, 13])
def test_gemm_in_older_opsets(opset):
    check_static(gemm(9, 7, 11, c=(7,), opset=opset, transB=1))


def test_gemm_c_broadcasts_on_some_runs_only():
    runs = [(5, 6), (1, 6), (5, 1), (1, 1), (5, 6)]
    sizes = [{"m": 5, "n": 6, "p": p, "q": q} for p, q in runs]
    check_dynamic(gemm("m", "n", 8, c=("p", "q")), sizes)


@each_device
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 1, 1),
        (7, 2, 130),
        (131, 67, 33),
        (128, 256, 64),
        pytest.param(2, 3, 1, marks=full),
        pytest.param(65, 129, 17, marks=full),
        pytest.param(63, 127, 255, marks=full),
        pytest.param(1031, 5, 3, marks=full),
        pytest.param(3, 1031, 5, marks=full),
    ],
)
def test_sizes(options, m, n, k):
    check_static(gemm(m, n, k, c=(n,)), **options)


@f16_is_slow
@each_b
@pytest.mark.parametrize(("m", "n", "k"), [(2048, 2048, 32), (1501, 1403, 37)])
def test_outputs_large_enough_for_the_largest_tiles(dtype, b_is_constant, m, n, k):
    graph = gemm(m, n, k, dtype, b_is_constant, c=(n,), transB=int(b_is_constant))
    assert "matmul" in check_static(graph, tuning="gpu").kernels


@pytest.mark.parametrize(("m", "n", "k"), [(0, 5, 3), (5, 0, 3), (5, 3, 0), (0, 0, 0)])
@each_b
def test_empty_sizes(b_is_constant, m, n, k):
    for graph in (
        gemm(m, n, k, b_is_constant=b_is_constant, c=(n,), beta=2.0),
        matmul((2, m, k), (k, n), b_is_constant=b_is_constant),
    ):
        check_static(graph, reference=Reference(graph, numpy=True))


@each_float
@each_device
def test_dynamic_rows_with_constant_weights(dtype, options):
    graph = gemm("m", 72, 52, dtype, b_is_constant=True, c=(72,), transB=1)
    check_dynamic(graph, along("m", 300, 2, 0, 1, 37, 700, 300), **options)


@f16_is_slow
@each_device
@pytest.mark.parametrize("transposed", [0, pytest.param(1, marks=full)])
def test_every_size_dynamic(dtype, options, transposed):
    graph = gemm("m", "n", "k", dtype, c=("n",), transA=transposed, transB=transposed)
    runs = [(160, 192, 96), (2, 3, 4), (0, 3, 4), (5, 0, 4), (5, 3, 0), (1, 70, 33)]
    runs += [(33, 1, 70), (67, 35, 131), (3, 5, 2050), (160, 192, 96)]
    sizes = [dict(zip("mnk", run, strict=True)) for run in runs]
    check_dynamic(graph, sizes, reference=Reference(graph, numpy=True), **options)


@f16_is_slow
@each_b
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((13,), (13,)),
        ((13,), (13, 7)),
        ((9, 13), (13,)),
        ((13,), (2, 3, 13, 7)),
        ((2, 3, 9, 13), (13,)),
        ((3, 9, 13), (13, 7)),
        ((9, 13), (3, 13, 7)),
        ((3, 9, 13), (3, 13, 7)),
        ((2, 1, 9, 13), (3, 13, 7)),
        ((2, 1, 3, 9, 12), (1, 4, 1, 12, 8)),
        ((5, 1, 13), (5, 13, 7)),
    ],
    ids=str,
)
def test_matmul_broadcasts(dtype, b_is_constant, a, b):
    check_static(matmul(a, b, dtype, b_is_constant))


@each_tuning
def test_matmul_with_dynamic_batches(tuning):
    graph = matmul(("p", 2, "m", 12), ("q", 1, 12, "n"))
    runs = [(4, 4, 70, 40), (1, 3, 2, 5), (3, 1, 9, 1), (0, 1, 4, 4), (1, 1, 1, 7), (4, 4, 70, 40)]
    sizes = [dict(zip("pqmn", run, strict=True)) for run in runs]
    check_dynamic(graph, sizes, reference=Reference(graph, numpy=True), tuning=tuning)


def test_matrix_times_its_own_transpose():
    graph = Graph("t = Transpose(x) y = MatMul(t, x) z = MatMul(y, y)", x=normal("n", 9, std=0.3))
    check_dynamic(graph, along("n", 40, 0, 3))


@each_float
@each_b
def test_small_output_splits_k_and_stores_once(dtype, b_is_constant):
    b = normal(4099, 40, dtype=dtype, std=1 / 64)
    graph = Graph(
        "p = Gemm<alpha = 0.5>(a, b, c) y = Relu(p)",
        a=normal(33, 4099, dtype=dtype),
        b=constant(b) if b_is_constant else b,
        c=constant(normal(40, dtype=dtype)),
    )
    dispatches = check_static(graph, tuning="gpu").dispatches
    kernels = [(each["kernel"], each["finishes_split"]) for each in dispatches]
    assert kernels == [
        ("matmul", False),
        ("split_sum", True),
        *((each, False) for each in packing(dtype)),
    ]


@each_float
@each_b
@pytest.mark.parametrize("trans_b", [0, 1])
def test_one_row_takes_the_matrix_vector_kernel(dtype, b_is_constant, trans_b):
    graph = gemm(1, 203, 517, dtype, b_is_constant, c=(203,), transB=trans_b)
    assert check_static(graph, tuning="gpu").kernels == ["matvec", *packing(dtype)]


@each_tuning
def test_tiled_kernel_uses_workgroup_memory(tuning):
    dispatch = check_static(gemm(128, 256, 64, c=(256,)), tuning=tuning).dispatches[0]
    assert dispatch["kernel"] == "matmul"
    assert WORKGROUP_MEMORY in dispatch["shader"]
    assert dispatch["flops"] >= 2 * 128 * 256 * 64


@each_device
@pytest.mark.parametrize("m", [1, 24])
def test_f16_sums_in_f32(options, m):
    # The first half of each sum passes 65504, f16's largest value; the second takes most back.
    signs = np.where(np.arange(1024) < 520, 1, -1)[:, None].repeat(8, 1).astype(F16)
    graph = Graph("y = MatMul(a, b)", a=uniform(200, 256, m, 1024, dtype=F16), b=signs)
    check_static(graph, **options)


@each_tuning
def test_nan_stays_in_its_row_and_column(tuning):
    graph = matmul((21, 19), (19, 23))
    feed = graph.feed()
    feed["a"][5, 0] = feed["b"][0, 7] = np.nan
    assert_close(Session(graph, tuning=tuning).run(feed), [feed["a"] @ feed["b"]])


@pytest.mark.parametrize("dtype", [I32, U32, I64], ids=type_name)
def test_integer_matmul_is_exact_wherever_it_runs(dtype):
    high = 2**24 if dtype is I64 else 2**13
    graph = Graph(
        "y = MatMul(a, b)",
        a=integers(0, high, 5, 9, dtype=dtype),
        b=integers(0, high, 9, 3, dtype=dtype),
    )
    check_static(graph, reference=Reference(graph, numpy=True), allow_cpu=True)
