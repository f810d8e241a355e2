"""Products of bytes are exact in every kernel, and quantised weights stay packed."""

import numpy as np
import pytest

from graphs import I8, I32, U8, Graph, anything, constant, exactly, integers, normal, uniform
from harness import (
    BACKEND,
    ORT_ERRORS,
    WORKGROUP_MEMORY,
    Session,
    along,
    assert_close,
    check_dynamic,
    check_static,
)


class WideProduct:
    """MatMulInteger in int64. The CPU provider may saturate, and lacks zero points for rows."""

    def __init__(self, graph):
        self.constants = graph.constants

    def run(self, feed):
        given = {name: np.int64(value) for name, value in (self.constants | feed).items()}
        a_zero = given["az"][:, None] if given["az"].ndim == 1 else given["az"]
        return [np.asarray((given["a"] - a_zero) @ (given["b"] - given["bz"])).astype(I32)]


def check(runs, options=None, **tensors):
    graph = Graph("y = MatMulInteger(a, b, az, bz)", **tensors)
    return check_dynamic(graph, runs, reference=WideProduct(graph), **(options or {}))


@pytest.mark.parametrize("left", [U8, I8])
@pytest.mark.parametrize("right", [U8, I8])
def test_constant_weights(left, right):
    b, bz = constant(anything(right, 70, 45)), constant(anything(right, 45))
    check(along("m", 67, 1, 0, 9), a=anything(left, "m", 70), b=b, az=anything(left), bz=bz)


def test_every_size_dynamic():
    sizes = [(40, 67, 35), (1, 1, 1), (3, 0, 5), (0, 4, 2), (9, 6, 3), (40, 67, 35)]
    runs = [dict(zip("mkn", each, strict=True)) for each in sizes]
    check(
        runs,
        a=anything(U8, "m", "k"),
        b=anything(I8, "k", "n"),
        az=anything(U8, "m"),
        bz=anything(I8, "n"),
    )


@pytest.mark.parametrize(
    ("a", "b"), [((2, 1, 9, 10), (3, 10, 11)), ((10,), (2, 10, 3)), ((2, 9, 10), (10,))]
)
def test_batches_and_vectors(a, b):
    check([{}], a=anything(I8, *a), b=anything(U8, *b), az=I8(-7), bz=U8(200))


@pytest.mark.parametrize(
    "options",
    [{"tuning": "gpu"}, {"tuning": "32x32x32/4x4/2/3"}, {"limits": "baseline"}, {"fusion": 0}],
    ids=str,
)
def test_sums_past_the_precision_of_floats(options):
    """Small sums would be denormal floats, and negative ones NaNs, if a kernel moved them so."""
    k = 3001
    a = np.full((20, k), 255)
    a[1], a[2, 1:] = 127, 128
    b = np.random.default_rng(0).integers(60, 128, (k, 24), I8)
    check([{}, {}], options, a=exactly(a, U8), b=b, az=U8(1), bz=I8(-3))


def test_a_product_is_tiled_and_takes_its_epilogue():
    graph = Graph(
        "y = QLinearMatMul(a, s, z, b, s, bz, ys, z)",
        a=anything(U8, 64, 128),
        b=constant(anything(U8, 128, 64)),
        s=np.float32(0.02),
        z=U8(120),
        bz=U8(128),
        ys=np.float32(0.77),
    )
    (product,) = (each for each in check_static(graph).dispatches if each["kernel"] == "matmul")
    dot, rounding = {
        "webgpu": ("dot4I8Packed", "round("),
        "vulkan": ("dotPacked4x8EXT", "roundEven("),
        "opencl": ("dot_bytes", "rint("),
    }[BACKEND]
    assert ("coopMatMulAdd" if "i" in product["variant"] else dot) in product["shader"]
    assert WORKGROUP_MEMORY in product["shader"]
    assert rounding in product["shader"]


PACKED = {
    "int8": Graph(
        "w = DequantizeLinear(q, s, z) y = MatMul(x, w)",
        x=normal("m", 256),
        q=constant(anything(I8, 256, 128)),
        s=constant(uniform(0.001, 0.002, 128)),
        z=constant(anything(I8, 128)),
    ),
    "4-bit": Graph(
        "y = com.microsoft.MatMulNBits<K = 256, N = 128, bits = 4, block_size = 32>(x, q, s, z)",
        x=normal("m", 256),
        q=constant(anything(U8, 128, 8, 16)),
        s=constant(uniform(0.01, 0.02, 128, 8)),
        z=constant(anything(U8, 128, 4)),
    ),
}


@pytest.mark.parametrize(("rows", "kernel"), [(1, "matvec"), (40, "matmul")])
@pytest.mark.parametrize("name", PACKED)
def test_weights_are_decoded_inside_the_product(name, rows, kernel):
    assert check_static(PACKED[name], {"m": rows}).kernels == [kernel]


def test_4_bit_weights_in_shuffled_blocks():
    """The CPU provider's result is not the definition's, so this compares with NumPy."""
    rng = np.random.default_rng(0)
    levels, zeros = rng.integers(0, 16, (21, 64), U8), rng.integers(0, 16, (21, 4), U8)
    scales, blocks = rng.random((21, 4), np.float32), rng.permutation(64).astype(I32) // 16
    graph = Graph(
        "y = com.microsoft.MatMulNBits<K = 64, N = 21, bits = 4, block_size = 16>(x, q, s, z, g)",
        x=normal(9, 64),
        q=(levels[:, ::2] | levels[:, 1::2] << 4).reshape(21, 4, 8),
        s=scales,
        z=zeros[:, ::2] | zeros[:, 1::2] << 4,
        g=blocks,
    )
    feed = graph.feed()
    decoded = (levels.astype(float) - zeros[:, blocks]) * scales[:, blocks]
    assert_close(Session(graph).run(feed), [(feed["x"] @ decoded.T).astype(np.float32)])


def test_scales_that_do_not_fit_are_an_error():
    graph = Graph("[decode] y = DequantizeLinear(x, s)", x=anything(U8, 2, "c"), s=normal(5))
    session = Session(graph)
    with pytest.raises(ORT_ERRORS, match=r"'decode'.*input 1 must have the shape \[4\]"):
        session.run(graph.feed(c=4))
    session.check(c=5)


def qdq_layers(dtype, zero, layers):
    """Convolutions and a product between pairs of QuantizeLinear and DequantizeLinear."""
    text = "q0 = QuantizeLinear(x, s0, z0)  d0 = DequantizeLinear(q0, s0, z0)"
    tensors = {"x": normal(2, 12, 5, 5), "s0": np.float32(1 / 64), "z0": dtype(zero)}
    for n in range(1, layers + 1):
        text += f"""
            w{n} = DequantizeLinear<axis = 0>(k{n}, ks, kz)
            c{n} = Conv<pads = [1, 1, 1, 1]>(d{n - 1}, w{n})
            q{n} = QuantizeLinear(c{n}, s{n}, z{n})  d{n} = DequantizeLinear(q{n}, s{n}, z{n})"""
        tensors |= {
            f"k{n}": constant(anything(I8, 12, 12, 3, 3)),
            f"s{n}": np.float32(2.0 ** (n - 6)),
            f"z{n}": dtype(zero + 3 * n),
        }
    text += f"""
        f = Flatten(d{layers})  p = QuantizeLinear(f, s{layers}, z{layers})
        e = DequantizeLinear(p, s{layers}, z{layers})  w = DequantizeLinear<axis = 0>(m, ks, kz)
        y = Gemm<transB = 1>(e, w)"""
    # With powers of two for scales, the reference's floats are exact too, and no tie differs.
    return Graph(
        text,
        m=constant(anything(I8, 12, 300)),
        ks=np.float32(2.0 ** -(9 + np.arange(12) % 2)),
        kz=np.arange(-6, 6, dtype=I8),
        **tensors,
    )


@pytest.mark.parametrize(("dtype", "zero"), [(U8, 110), (I8, -20)])
def test_a_qdq_model_multiplies_its_integers(dtype, zero):
    session = check_static(qdq_layers(dtype, zero, 2))
    products = [d for d in session.dispatches if d["kernel"] in ("matmul", "matvec")]
    assert len(products) >= 3
    assert all(each["shapes"].startswith("u32") for each in products)


def test_layers_that_differ_only_in_their_scales_share_shaders():
    shaders = [
        {each["shader"] for each in check_static(qdq_layers(U8, 110, layers)).dispatches}
        for layers in (3, 5)
    ]
    assert len(shaders[0]) == len(shaders[1])


@pytest.mark.parametrize("offset", [0.5, 300.0])
def test_what_only_looks_like_a_zero_point_stays_a_float(offset):
    graph = Graph(
        """f = Cast<to = 1>(x)  c = Sub(f, offset)  a = Mul(c, s)
           w = DequantizeLinear(q, s)  y = MatMul(a, w)""",
        x=anything(U8, 10, 32),
        offset=np.float32(offset),
        s=np.float32(0.01),
        q=constant(anything(I8, 32, 12)),
    )
    check_static(graph)


def test_dynamic_quantisation_takes_three_dispatches():
    graph = Graph(
        """q, s, z = DynamicQuantizeLinear(x)  p = MatMulInteger(q, w, z)
           f = Cast<to = 1>(p)  y = Mul(f, s)""",
        x=normal(40, 512),
        w=constant(integers(-60, 60, 512, 24, dtype=I8)),
    )
    assert check_static(graph).kernels == ["reduce", "reduce", "map", "matmul"]


@pytest.mark.parametrize("scale", [0.1, 3.0, 2e38, 0.0, np.inf])
def test_quantising_ties_and_special_values(scale):
    with np.errstate(all="ignore"):
        ties = (np.arange(-130, 130, dtype=np.float32) + 0.5) * np.float32(scale or 1)
        near = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
        x = np.concatenate([ties, *near, np.float32([0, 1, -1, 3e38, np.inf, -np.inf, np.nan])])
        steps = np.nan_to_num(np.rint(x / np.float32(scale)), nan=-999, posinf=999, neginf=-999)
    graph = Graph("y = QuantizeLinear(x, s, z)", x=exactly(x), s=exactly(scale), z=I8(3))
    assert_close(Session(graph).run(graph.feed()), [np.clip(steps + 3, -128, 127).astype(I8)])
