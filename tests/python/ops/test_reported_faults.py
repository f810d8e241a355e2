"""Faults that users have reported against other GPU providers. Each test names its report."""

import numpy as np
import pytest

from graphs import F16, F32, I8, U8, Graph, anything, constant, exactly, integers, ints, normal
from harness import Reference, Session, along, check_dynamic, check_static


def fixed(*shape, **how):
    return constant(normal(*shape, **how))


def test_f16_sums_over_a_large_plane():
    """github.com/microsoft/onnxruntime/pull/24514"""
    graph = Graph(
        "y = InstanceNormalization(x, gamma, beta) mean = ReduceMean<axes = [2, 3]>(x)",
        opset=17,
        x=normal(1, 4, 256, 256, dtype=F16, std=2, mean=3),
        gamma=fixed(4, dtype=F16, std=0.2, mean=1),
        beta=fixed(4, dtype=F16),
    )
    check_static(graph)


def test_f16_running_sums_of_4_bit_weights():
    """github.com/microsoft/onnxruntime/pull/29599"""
    k, n = 4096, 32
    # Positive weights and then negative ones: partial sums pass 65504, and totals do not.
    levels = np.random.default_rng(4).integers(1, 8, (n, k))
    levels[:, k // 2 :] *= -1
    nibbles = (levels + 8).astype(U8)
    graph = Graph(
        f"y = com.microsoft.MatMulNBits<K = {k}, N = {n}, bits = 4, block_size = 32>(x, w, s)",
        x=normal(1, "rows", k, dtype=F16, std=20, mean=100),
        w=(nibbles[:, 0::2] | nibbles[:, 1::2] << 4).reshape(n, k // 32, 16),
        s=np.full((n, k // 32), 0.25, F16),
    )
    session = Session(graph, reference=Reference(graph, numpy=False))
    for rows in (33, 1):
        feed = graph.feed(rows=rows)
        # Partial sums of 2e5 have a last place of 0.016 in f32, and there are thousands of them.
        expected = feed["x"].astype(float) @ levels.T / 4
        np.testing.assert_allclose(session.run(feed)[0], expected, rtol=2e-3, atol=2)


def test_blocked_and_unsigned_dequantisation():
    """github.com/microsoft/onnxruntime/issues/32730"""
    graph = Graph(
        """blocked = DequantizeLinear<axis = 0, block_size = 32>(signed, scales, zeros)
           whole = DequantizeLinear(unsigned, scale, zero)""",
        signed=anything(I8, 96),
        unsigned=anything(U8, 5, 12),
        scales=F32([0.02, 0.3, 1.5]),
        zeros=I8([-7, 0, 21]),
        scale=F32(0.05),
        zero=U8(131),
    )
    check_static(graph)


def test_high_bits_of_int64():
    """github.com/microsoft/onnxruntime/pull/29392"""
    graph = Graph(
        """difference = Sub(a, b)
           same = Equal(a, b)
           chosen = Where(same, a, difference)
           total = ReduceSum(chosen, last)
           y = Concat<axis = 1>(chosen, total)""",
        outputs="same y",
        a=integers(-(2**40), 2**40, 3, 7),
        b=integers(-(2**40), 2**40, 3, 7),
        last=ints(-1),
    )
    feed = graph.feed()
    feed["b"][0] = feed["a"][0]
    feed["b"][1] = feed["a"][1] + 2**32
    Session(graph).check(feed)


def test_exact_roots_and_negative_bases():
    """github.com/microsoft/onnxruntime/pull/25026"""
    graph = Graph(
        """root = Pow(area, half) side = Cast<to = 7>(root)
           square = Pow(x, two) cube = Pow(x, three)""",
        area=exactly(np.arange(1, 129) ** 2),
        x=normal(50, std=300),
        half=F32(0.5),
        two=F32(2),
        three=F32(3),
    )
    check_static(graph)


def test_tanh_of_large_arguments():
    """github.com/microsoft/onnxruntime/pull/19201"""
    sizes = np.geomspace(1e-3, 5e3, 101)
    text = 'y = Tanh(x) gelu = Gelu<approximate = "tanh">(x)'
    check_static(Graph(text, x=exactly([*-sizes, 0, *sizes])))


def test_more_inputs_than_bindings():
    """github.com/microsoft/onnxruntime/pull/25177"""
    parts = {f"x{i}": normal(2, 1 + i % 4, 3) for i in range(40)}
    check_static(Graph(f"y = Concat<axis = 1>({', '.join(parts)})", **parts))


@pytest.mark.full
def test_more_than_65535_groups():
    """github.com/microsoft/onnxruntime/issues/28536"""
    graph = Graph(
        """rgb = Conv<pads = [1, 1, 1, 1]>(image, w)
           product = MatMul(left, right)
           y = Softmax(product)""",
        image=normal(1, 4, 1500, 1500),
        left=normal(70001, 2, 8),
        right=normal(70001, 8, 3),
        w=fixed(3, 4, 3, 3, std=0.2),
    )
    Session(graph).check()


@pytest.mark.full
@pytest.mark.parametrize("options", [{}, {"limits": "baseline", "fusion": 0}], ids=str)
def test_an_intermediate_larger_than_a_binding(options):
    """github.com/microsoft/onnxruntime/issues/25195"""
    graph = Graph(
        """tiled = Tile(x, repeats)
           scaled = Mul(tiled, gain)
           y = ReduceMax<axes = [2], keepdims = 0>(scaled)""",
        opset=17,
        x=normal(1, 1024, 1024),
        gain=normal(36, 1, 1),
        repeats=ints(36, 1, 1),
    )
    Session(graph, **options).check()


def test_pooling_with_ceil_mode():
    """github.com/microsoft/onnxruntime/issues/20938"""
    window = "kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1"
    # Negative values expose an overhanging window that is filled with zeros.
    graph = Graph(
        f"""peak = MaxPool<{window}>(image)
            average = AveragePool<{window}>(image)
            peaks = MaxPool<kernel_shape = [3], strides = [3], ceil_mode = 1>(wave)""",
        opset=19,
        image=normal(1, 3, 9, 7, mean=-6),
        wave=normal(2, 3, 20, mean=-6),
    )
    check_static(graph)


def test_gemm_with_two_columns():
    """github.com/webonnx/wonnx/issues/94"""
    graph = Graph(
        """by_column = Gemm(x, w, per_column)
           by_row = Gemm<alpha = 0.5, beta = 2.0>(x, w, per_row)
           stacked = MatMul(stack, w)""",
        x=normal(7, 130),
        stack=normal(3, 7, 130),
        w=fixed(130, 2, std=0.1),
        per_column=fixed(2),
        per_row=fixed(7, 1),
    )
    check_static(graph)


def test_empty_tensors_between_runs():
    """github.com/microsoft/onnxruntime/pull/25326"""
    graph = Graph(
        """positive = Greater(x, zero)
           kept = Where(positive, x, zero)
           columns = Transpose(kept)
           gram = MatMul(columns, x)
           projected = MatMul(kept, w)
           joined = Concat<axis = 0>(projected, w)
           middle = Slice(x, start, end, axis)
           doubled = Expand(middle, twice)""",
        x=normal("rows", 8),
        w=fixed(8, 4),
        zero=F32(0),
        start=ints(2),
        end=ints(5),
        axis=ints(1),
        twice=ints(2, 1, 1),
    )
    check_dynamic(graph, along("rows", 0, 3, 0, 5))


@pytest.mark.parametrize("graph_id", [None, 1])
def test_replay_of_layers_that_share_kernels(graph_id):
    """github.com/microsoft/onnxruntime/issues/29594"""
    text = "h0 = Gather(table, ids)"
    tensors = {
        "ids": integers(0, 50, 1, 12),
        "table": fixed(50, 32),
        "gamma": fixed(32, std=0.1, mean=1),
    }
    for i, inner in enumerate((16, 40, 24)):
        tensors |= {f"wq{i}": fixed(32, inner, std=0.1), f"wk{i}": fixed(32, inner, std=0.1)}
        tensors[f"wv{i}"] = fixed(32, 32, std=0.2)
        text += f"""
            q{i} = MatMul(h{i}, wq{i}) k{i} = MatMul(h{i}, wk{i}) v{i} = MatMul(h{i}, wv{i})
            turned{i} = Transpose<perm = [0, 2, 1]>(k{i})
            scores{i} = MatMul(q{i}, turned{i})
            weights{i} = Softmax(scores{i})
            mixed{i} = MatMul(weights{i}, v{i})
            residual{i} = Add(h{i}, mixed{i})
            h{i + 1} = LayerNormalization(residual{i}, gamma)"""
    graph = Graph(text, **tensors)
    session = Session(graph, enableGraphCapture=int(graph_id is not None))
    feeds = [graph.feed() for _ in range(5)]
    for feed in [*feeds, feeds[0]]:
        session.check(feed, graph_id)


def test_image_sizes_that_change_between_runs():
    """github.com/microsoft/onnxruntime/issues/23739"""
    graph = Graph(
        """padded = Pad<mode = "reflect">(x, border)
           features = Conv(padded, w)
           small = Relu(features)
           large = Resize<mode = "linear">(small, "", "", size)
           refined = Conv<pads = [1, 1, 1, 1]>(large, w)
           y = Sigmoid(refined)""",
        opset=17,
        x=normal(1, 3, None, None),  # Unnamed sizes must not be taken as equal.
        size=integers(1, 2, 4),
        border=ints(0, 0, 1, 1, 0, 0, 1, 1),
        w=fixed(3, 3, 3, 3, std=0.2),
    )
    session = Session(graph)
    for source, target in [
        ((8, 16), (18, 32)),
        ((8, 16), (27, 20)),
        ((16, 8), (18, 32)),
        ((33, 47), (70, 90)),
        ((5, 4), (5, 4)),
        ((8, 16), (18, 32)),
    ]:
        x = graph.rng.standard_normal((1, 3, *source), F32)
        session.check({"x": x, "size": ints(1, 3, *target)})
