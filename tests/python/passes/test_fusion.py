"""What fuses into one dispatch, and which decomposed forms are recognised."""

import re

import numpy as np
import pytest

from exports import exported
from graphs import F16, F32, Graph, bools, constant, ints, normal, type_name, weights
from harness import Session, along, check_dynamic, check_static
from samples import random_tokens

ACTIVATIONS = {
    "relu": "active = Relu(biased)",
    "gelu": "active = Gelu(biased)",
    "clip": "active = Clip(biased, half, root)",
    "swish": "gate = Sigmoid(biased) active = Mul(biased, gate)",
    "decomposed-gelu": """scaled = Div(biased, root) e = Erf(scaled) shifted = Add(e, one)
                          twice = Mul(biased, shifted) active = Mul(twice, half)""",
}
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "root": 2**0.5, "epsilon": 1e-5}


def with_numbers(text, dtype=F32, **arguments):
    words = re.findall(r"\w+", text)
    used = {name: dtype(value) for name, value in NUMBERS.items() if name in words}
    return Graph(text, **used, **arguments)


def dense_layer(activation, dtype=F32):
    return with_numbers(
        f"""[product] p = MatMul(x, w) [bias] biased = Add(p, b) {ACTIVATIONS[activation]}
            [residual] y = Add(active, skip)""",
        dtype,
        x=normal(2, "n", 24, dtype=dtype),
        w=weights(24, 40, fan_in=24, dtype=dtype),
        b=constant(normal(40, dtype=dtype)),
        skip=normal(2, "n", 40, dtype=dtype),
    )


@pytest.mark.sampled
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [F32, F16], ids=type_name)
def test_bias_activation_and_residual_fuse_into_a_product(activation, dtype):
    session = check_static(dense_layer(activation, dtype), {"n": 19})
    assert session.kernels == ["matmul"]
    assert "residual" in {name for each in session.dispatches for name in each["nodes"]}


def test_a_product_fuses_with_dynamic_sizes_too():
    graph = Graph(
        "p = MatMul(x, w) biased = Add(p, b) active = Relu(biased) y = Add(active, x)",
        x=normal("batch", "n", 24),
        w=weights(24, 24, fan_in=24),
        b=constant(normal(24)),
    )
    runs = [{"batch": batch, "n": n} for batch, n in [(3, 40), (1, 1), (2, 0), (2, 7)]]
    assert check_dynamic(graph, runs).kernels == ["matmul"]


def test_fusion_can_be_turned_off():
    session = check_static(dense_layer("swish"), {"n": 19}, fusion=0)
    assert len(session.kernels) >= 4


@pytest.mark.parametrize(("group", "kernel"), [(1, "matmul"), (16, "stencil")])
def test_batch_norm_residual_and_activation_fuse_into_a_convolution(group, kernel):
    graph = Graph(
        f"""c = Conv<pads = [1, 1, 1, 1], group = {group}>(x, w)
            n = BatchNormalization(c, gain, bias, bias, gain)
            [residual] s = Add(n, x) [relu] y = Relu(s)""",
        x=normal(2, 16, 9, 9),
        w=weights(16, 16 // group, 3, 3, fan_in=144 // group),
        gain=constant(normal(16, mean=1, std=0.1)),
        bias=constant(normal(16)),
    )
    anchors = [each for each in check_static(graph).dispatches if each["kernel"] != "map"]
    assert anchors[0]["kernel"] == kernel
    assert {"residual", "relu"} <= {name for each in anchors for name in each["nodes"]}


def test_arithmetic_and_movement_are_one_dispatch():
    graph = Graph(
        """t = Transpose<perm = [0, 2, 1]>(x) s = Slice(t, start, end, axis) e = Exp(s)
           m = Mul(e, gain) y = Tanh(m)""",
        x=normal("n", 5, 8),
        gain=constant(normal(5)),
        start=ints(1),
        end=ints(6),
        axis=ints(1),
    )
    assert check_dynamic(graph, along("n", 9, 2)).kernels == ["map"]


def test_shape_chains_cost_no_dispatch():
    graph = Graph(
        """s = Shape(x) n = Gather(s, zero) k = Gather(s, first) rows = Mul(n, k)
           target = Concat<axis = 0>(rows, rest) flat = Reshape(x, target) y = Relu(flat)""",
        x=normal("n", "k", 6),
        zero=ints(0),
        first=ints(1),
        rest=ints(6),
    )
    session = check_dynamic(graph, [{"n": 4, "k": 5}, {"n": 2, "k": 3}, {"n": 3, "k": 2}])
    assert session.kernels == ["map"]


@pytest.mark.parametrize("outputs", ["p y z", "biased y z", "y z"])
def test_a_value_with_other_readers_survives_fusion(outputs):
    graph = Graph(
        "p = MatMul(x, w) biased = Add(p, b) y = Relu(biased) t = Transpose(biased) z = Add(t, y)",
        outputs=outputs,
        x=normal(12, 8),
        w=weights(8, 12, fan_in=8),
        b=constant(normal(12)),
    )
    check_static(graph)


def decomposed_norm(square="Pow(centred, two)", axis=-1, opset=17):
    axes = ("", ", axes") if opset >= 18 else (f"<axes = [{axis}]>", "")
    return with_numbers(
        f"""mean = ReduceMean{axes[0]}(x{axes[1]}) centred = Sub(x, mean) squares = {square}
            variance = ReduceMean{axes[0]}(squares{axes[1]}) padded = Add(variance, epsilon)
            deviation = Sqrt(padded) unit = Div(centred, deviation)
            scaled = Mul(unit, gain) y = Add(scaled, bias)""",
        opset=opset,
        x=normal("n", 24, 24, mean=2),
        gain=constant(normal(24)),
        bias=constant(normal(24)),
        **({"axes": ints(axis)} if opset >= 18 else {}),
    )


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("square", ["Pow(centred, two)", "Mul(centred, centred)"])
def test_decomposed_layer_norm_is_recognised(square, opset):
    session = check_dynamic(decomposed_norm(square, opset=opset), along("n", 5, 1))
    assert session.kernels == ["normalize"]


@pytest.mark.parametrize(
    "change", [{"axis": 1}, {"square": "Abs(centred)"}, {"square": "Mul(x, x)"}], ids=str
)
def test_what_only_resembles_layer_norm_keeps_its_meaning(change):
    check_static(decomposed_norm(**change), {"n": 3})


SCORES = {
    "scaled-after": "raw = MatMul(q, kt) scores = Mul(raw, half)",
    "divided": "raw = MatMul(q, kt) scores = Div(raw, root)",
    "scaled-before": "sq = Mul(q, half) sk = Mul(kt, half) scores = MatMul(sq, sk)",
    "padding-mask": "raw = MatMul(q, kt) s = Mul(raw, half) scores = Add(s, mask)",
}


def decomposed_attention(scores, axis=-1, outputs=None, **tensors):
    if "mask" in scores:
        tensors["mask"] = normal(2, 1, 1, "n", std=3)
    return with_numbers(
        f"""kt = Transpose<perm = [0, 1, 3, 2]>(k) {scores}
            p = Softmax<axis = {axis}>(scores) y = MatMul(p, v)""",
        outputs=outputs,
        **{name: normal(2, 3, "n", 16) for name in "qkv"},
        **tensors,
    )


@pytest.mark.parametrize("form", SCORES)
def test_decomposed_attention_is_recognised(form):
    session = check_dynamic(decomposed_attention(SCORES[form]), along("n", 70, 1, 33, 130))
    assert session.kernels == ["attention"]


@pytest.mark.parametrize("change", [{"axis": 2}, {"outputs": "y p"}, {"outputs": "y raw"}], ids=str)
def test_what_only_resembles_attention_keeps_its_meaning(change):
    check_static(decomposed_attention(SCORES["divided"], **change), {"n": 9})


def test_attention_with_a_mask_chosen_by_where():
    scores = "raw = MatMul(q, kt) scores = Where(keep, raw, lowest)"
    graph = decomposed_attention(scores, keep=bools("n", "n"), lowest=np.finfo(F32).min)
    # At length 2 some rows are wholly masked, and so average every value.
    check_dynamic(graph, along("n", 40, 2, 2, 2, 1))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("attention", "exporter", "opset"),
    [
        ("eager", "torchscript", 11),
        ("eager", "torchscript", 20),
        ("sdpa", "torchscript", 14),
        ("eager", "dynamo", 18),
        ("sdpa", "dynamo", 18),
        ("sdpa", "dynamo", 23),
    ],
)
def test_a_bert_layer_takes_at_most_8_dispatches(attention, exporter, opset):
    dispatches = {}
    for layers in (2, 3):
        session = Session(exported("small", "bert", attention, exporter, opset, layers))
        session.check(random_tokens(2, 17))
        assert session.kernels.count("attention") == layers
        assert session.kernels.count("normalize") == 2 * layers + 1
        dispatches[layers] = len(session.dispatches)
    assert 0 < dispatches[3] - dispatches[2] <= 8


def test_a_dispatch_names_its_own_nodes_and_no_others():
    graph = Graph(
        """[first] a = Conv(x, w)
           [rectify] b = Relu(a)
           [second] y = Conv(b, w)""",
        x=normal(1, 16, 6, 6),
        w=weights(16, 16, 1, 1, fan_in=16),
    )
    named = [each["nodes"] for each in check_static(graph).dispatches if each["kernel"] == "matmul"]
    assert named == [["first", "rectify"], ["second"]]


@pytest.mark.parametrize("tuning", ["auto", "gpu"])
@pytest.mark.parametrize(("rows", "width"), [(1, 50), (1, 1030), (3, 50), (8, 1030)])
def test_a_gemv_takes_its_norm_and_its_sibling(rows, width, tuning):
    graph = Graph(
        """unit = LayerNormalization(x, gain, shift)
           gate = MatMul(unit, w1)
           up = MatMul(unit, w2)
           active = Tanh(gate)
           y = Mul(up, active)""",
        x=normal(1, rows, width, mean=3),
        **{name: weights(width, fan_in=1) for name in ("gain", "shift")},
        **{name: weights(width, 21, fan_in=width) for name in ("w1", "w2")},
    )
    assert check_static(graph, tuning=tuning).kernels == ["matvec"]


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize("rows", [1, 7])
def test_three_siblings_are_one_gemv(rows, quantized):
    if quantized:
        product = "com.microsoft.MatMulNBits<K = 64, N = 21, block_size = 32>(unit, w{0}, s{0})"
        levels = np.random.default_rng(0).integers(0, 256, (3, 21, 2, 16), np.uint8)
        matrices = {f"w{n}": levels[n] for n in range(3)}
        matrices |= {f"s{n}": weights(42, fan_in=1000) for n in range(3)}
    else:
        product = "MatMul(unit, w{0})"
        matrices = {f"w{n}": weights(64, 21, fan_in=64) for n in range(3)}
    products = " ".join(f"p{n} = {product.format(n)}" for n in range(3))
    graph = Graph(
        f"unit = LayerNormalization(x, gain) {products} gated = Mul(p0, p1) y = Sub(gated, p2)",
        x=normal(rows, 64, mean=3),
        gain=weights(64, fan_in=1),
        **matrices,
    )
    assert check_static(graph).kernels == ["matvec"]


def test_a_norm_whose_rows_are_not_the_products_is_stored():
    graph = Graph(
        "unit = LayerNormalization(x, gain) flat = Reshape(unit, shape) y = MatMul(flat, w)",
        x=normal(4, 12, mean=3),
        gain=weights(12, fan_in=1),
        shape=ints(2, 24),
        w=weights(24, 9, fan_in=24),
    )
    assert check_static(graph).kernels == ["normalize", "matvec"]


@pytest.mark.parametrize(("keys", "stored"), [("k", 0), ("unit_k", 1)])
@pytest.mark.parametrize("head", [16, 50])
def test_decoding_attention_takes_the_norms_of_its_queries_but_not_of_all_keys(head, keys, stored):
    normalized = "unit_k = LayerNormalization(k, gain)" if stored else ""
    graph = Graph(
        f"""unit_q = LayerNormalization(q, gain) {normalized}
            kt = Transpose<perm = [0, 1, 3, 2]>({keys})
            scores = MatMul(unit_q, kt) p = Softmax(scores) y = MatMul(p, v)""",
        q=normal(2, 3, 5, head, mean=3),
        gain=weights(head, fan_in=head),
        **{name: normal(2, 3, 90, head) for name in "kv"},
    )
    assert check_static(graph).kernels == ["normalize"] * stored + ["attention"]


def test_more_products_than_can_be_siblings_fit_the_bindings():
    products = " ".join(f"p{n} = MatMul(unit, w{n})" for n in range(11))
    graph = Graph(
        f"""unit = LayerNormalization(x, gain, b0) {products}
            a = Sum(p8, p0, p1, p2, p3) b = Sum(p9, p4, p5, p6, p7)
            c = Mul(p10, a) d = Mul(c, b) y = Sum(d, b1, b2)""",
        x=normal(2, 8),
        **{name: normal(8) for name in ("gain", "b0", "b1", "b2")},
        **{f"w{n}": normal(8, 8, std=0.1) for n in range(11)},
    )
    check_static(graph, maxStorageBuffersPerShaderStage=16)


def rotary(second_half="back", heads="x"):
    return Graph(
        f"""front = Slice(x, zero, middle, last) back = Slice(x, middle, end, last)
            negated = Neg({second_half}) swapped = Concat<axis = -1>(negated, front)
            kept = Mul({heads}, cos) moved = Mul(swapped, sin) y = Add(kept, moved)""",
        **{name: normal(2, 3, "n", 8) for name in ("x", heads)},
        cos=normal("n", 8),
        sin=normal("n", 8),
        zero=ints(0),
        middle=ints(4),
        end=ints(8),
        last=ints(-1),
    )


def test_an_exported_rotary_embedding_needs_no_concat():
    (program,) = check_dynamic(rotary(), along("n", 5, 9)).programs
    assert "concat" not in program["ir"]


def test_what_only_resembles_a_rotary_embedding_keeps_its_meaning_and_is_explained():
    check_static(rotary(second_half="front"), {"n": 5})
    (program,) = check_static(rotary(heads="other"), {"n": 5}).programs
    assert any(
        "a rotary embedding" in note and "the same heads" in note for note in program["notes"]
    )
