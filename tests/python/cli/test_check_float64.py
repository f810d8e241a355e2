"""`reprise check` against float64: where the error grows, what it costs, and whose it is."""

# ruff: noqa: F811
import math
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxruntime_ep_reprise as reprise
from graphs import F16, F64, Graph, normal, weights
from onnxruntime_ep_reprise.cli import model
from onnxruntime_ep_reprise.cli.accuracy import analysis, float64, operators
from onnxruntime_ep_reprise.cli.pieces import Whole
from test_check import LAYERS, WEIGHTS, plant, write  # noqa: F401
from test_cli import command, folder  # noqa: F401

RANDOM = np.random.default_rng(0)


def relative(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


def check(command, flags="", status=1):
    return command.json(f"check m.onnx {flags}", status)["float64"]


def blame(found):
    return found["cause"], found["node"]


def test_a_fault_has_the_errors_that_numpy_gives(command, plant):
    write(LAYERS)
    plant()
    found = check(command, "-i x.npy")
    x = np.load("x.npy").astype(float)
    operand = -x @ WEIGHTS["w1"]
    ours, exact = ((f(operand) + x) @ WEIGHTS["w2"] for f in (np.arctan, np.tanh))
    assert blame(found) == ("fault", "squash")
    (output,), (growth,), (cost,) = found["outputs"], found["growth"], found["costs"]
    assert output["error"] == pytest.approx(relative(ours, exact), 1e-4)
    assert 0 < output["cpu_error"] < 1e-6
    own = relative(np.arctan(operand), np.tanh(operand))
    assert (growth["node"], growth["error"]) == ("squash", pytest.approx(own, 1e-4))
    assert (cost["own_error"], cost["cost"]) == pytest.approx((own, output["error"]), 1e-4)
    assert "Verdict: a fault of Reprise" in command.text("check m.onnx", status=1)


def test_a_small_fault_is_told_from_the_node_that_magnifies_it(command, plant):
    write("""(float[4] x, float[4] z) => (float[4] y) {
        [squash] t = Tanh(x) [cancel] y = Sub(t, z) }""")
    x = np.full(4, 0.15, np.float32)
    np.savez("near.npz", x=x, z=np.tanh(x) - np.float32(1e-4))
    plant()
    report = command.json("check m.onnx -i near.npz", status=1)
    assert report["divergence"]["node"] == report["float64"]["growth"][0]["node"] == "cancel"
    assert blame(report["float64"]) == ("fault", "squash")


def test_a_fault_that_needs_fusion(command, plant):
    write(LAYERS)
    plant(lambda graph, node: "n" not in {output.name for output in graph.output})
    assert blame(check(command)) == ("fault", None)


def test_a_fault_that_many_nodes_share(command, plant, monkeypatch):
    monkeypatch.setattr(analysis, "_MOST_TRIALS", 2)
    chain = " ".join(f"[squash{n}] h{n + 1} = Tanh(h{n})" for n in range(16))
    write(f"(float[8] h0) => (float[8] h16) {{ {chain} }}")
    plant()
    found = check(command)
    assert (found["costs"], found["costs_complete"]) == ([], False)
    assert blame(found) == ("fault", "squash0")


def test_a_fault_is_not_put_down_to_float16(command, plant):
    write("(float16[64] x) => (float16[64] y) { [squash] y = Tanh(x) }")
    np.save("small.npy", np.linspace(0.75, 0.9, 64).astype(F16))
    plant()
    found = check(command, "-i small.npy")
    assert found["outputs"][0]["error"] < 0.02
    assert blame(found) == ("fault", "squash")


def test_cancellation_is_the_models(command):
    """The variance of values far from zero, as the mean square less the square of the mean."""
    write("""(float[16, 999] x) => (float[16, 1] y) {
        [square] s = Mul(x, x) [mean_square] a = ReduceMean<axes = [1]>(s)
        [mean] m = ReduceMean<axes = [1]>(x) [square_mean] b = Mul(m, m)
        [cancel] d = Sub(a, b) [flip] y = Neg(d) }""")
    np.save("far.npy", RANDOM.standard_normal((16, 999), np.float32) + 300)
    found = check(command, "-i far.npy")
    assert (found["cause"], found["growth"][0]["node"]) == ("ill-conditioned", "cancel")
    assert min(found["outputs"][0]["error"], found["outputs"][0]["cpu_error"]) > 1e-3


def test_error_that_grows_step_by_step_is_the_models(command):
    """The sine map, which is chaotic."""
    steps = " ".join(f"s{n} = Sin(h{n}) h{n + 1} = Mul(s{n}, gain)" for n in range(20))
    write(f"(float[64] h0) => (float[64] h20) {{ {steps} }}", weights={"gain": np.float32(3.1)})
    assert check(command)["cause"] == "ill-conditioned"


def test_the_cpu_may_be_the_one_that_is_off(command, monkeypatch):
    write(LAYERS)
    write(LAYERS.replace("Tanh", "Atan"), "other.onnx")
    real = model.open_literal
    other = onnx.load("other.onnx").SerializeToString()
    monkeypatch.setattr(model, "open_literal", lambda given, part=other: real(given, part))
    assert blame(check(command)) == ("cpu", None)


def test_a_tolerance_below_rounding_does_not_make_the_model_ill_conditioned(command):
    graph = Graph("s = Softmax(x) y = MatMul(s, w)", x=normal(4, 512), w=normal(512, 16))
    onnx.save(graph.proto(), "m.onnx")
    assert blame(check(command, "--tolerance 0")) == ("tolerance", None)


def test_random_numbers_are_no_fault(command):
    write("(float[64] x) => (float[64] y) { [draw] r = RandomNormalLike(x) y = Add(x, r) }")
    assert blame(check(command)) == ("random", "draw")


def test_float16_costs_most_where_a_large_offset_is_added(command):
    """Every node's own error is alike, and only one's is magnified later."""
    text = """(float16[64] x) => (float16[64] y) {
        [first] a = Sin(x) [lift] b = Add(a, offset) [drop] c = Sub(b, offset)
        [last] y = Exp(c) }"""
    write(text, weights={"offset": F16(200)})
    np.save("given.npy", x := RANDOM.standard_normal(64).astype(F16))
    found = check(command, "-i given.npy --tolerance 1", status=0)
    lifted = np.sin(x.astype(float)).astype(F16).astype(float) + 200
    exact = np.sin(x.astype(float))
    cost = relative(np.exp(exact + (lifted.astype(F16) - lifted)), np.exp(exact))
    assert [(c["node"], c["cost"]) for c in found["costs"]] == [("lift", pytest.approx(cost, 0.02))]
    assert (found["growth"][0]["node"], found["cause"]) == ("drop", None)


def test_an_overflow_costs_everything(command):
    text = """(float16[2, 8] x) => (float16[2, 8] y) {
        [grow] big = MatMul(x, up) [shrink] y = MatMul(big, down) }"""
    write(text, weights={"up": np.full((8, 8), 100, F16), "down": np.eye(8, dtype=F16) / 1000})
    np.save("large.npy", np.full((2, 8), 100, F16))
    found = check(command, "-i large.npy")
    assert (blame(found), found["costs"][0]["cost"]) == (("precision", "grow"), None)


def test_the_option_names_the_product_that_it_spoils(command):
    if not any(each["matrix"] for each in reprise.devices()[:1]):
        pytest.skip("the option changes nothing without a matrix unit")
    zero_sum = RANDOM.standard_normal((32, 32))
    graph = Graph(
        """[benign] a = MatMul(x, w) [lift] b = Add(a, offset) [spoilt] c = MatMul(b, zero_sum)
           [after] y = MatMul(c, w)""",
        x=normal(32, 32),
        w=weights(32, 32, fan_in=32),
        offset=np.float32(100),
        zero_sum=(zero_sum - zero_sum.mean(axis=0)).astype(np.float32),
    )
    onnx.save(graph.proto(), "m.onnx")
    found = check(command, "-o precision=f16")
    assert blame(found) == ("precision", "spoilt")
    assert [each["node"] for each in found["costs"]] == ["spoilt"]


def test_a_mask_does_not_make_its_softmax_a_suspect(command, plant):
    text = """(float[4, 8] x) => (float[4, 8] y) {
        [squash] t = Tanh(x) [hide] m = Add(t, mask) [weigh] y = Softmax(m) }"""
    write(text, weights={"mask": np.float32([0] * 6 + [-3e38] * 2)})
    plant()
    assert [each["node"] for each in check(command)["growth"]] == ["squash"]


def test_it_runs_when_asked_and_its_failure_changes_no_status(command, monkeypatch):
    write(LAYERS)
    assert check(command, status=0) is None
    assert check(command, "-o precision=f16 --no-float64", status=0) is None
    assert check(command, "--float64", status=0)["outputs"][0]["error"] < 1e-5

    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(float64.Evaluator, "run", exhausted)
    assert check(command, "--float64", status=0)["problem"] == "out of memory"


def test_the_evaluation_has_the_digits_of_float64(command):
    """The CPU provider has no such Conv, ONNX's Erf is float32, and neither has FusedConv."""
    graph = Graph(
        """c = Conv(x, w) short = Cast<to = 10>(c) long = Cast<to = 1>(short) e = Erf(long)
           y = If(yes) <then_branch = a () => (float[1, 2, 3] u) {
                          three = Constant<value_float = 3.0>() u = Div(e, three) },
                        else_branch = b () => (float[1, 2, 3] v) { v = Neg(e) }>
           [fused] z = com.microsoft.FusedConv<activation = "Relu">(x, w)""",
        x=normal(1, 4, 3),
        w=weights(2, 4, 1, fan_in=4),
        yes=np.array(True),
    )
    graph.outputs = [name for node in graph.nodes for name in node.output]
    onnx.save(graph.proto(), "m.onnx")
    values = graph.feed()
    np.savez("given.npz", **values)
    command.text("run m.onnx -i given.npz --save trace.npz")
    whole = Whole(Path("m.onnx"))
    evaluator = float64.Evaluator(whole, values | dict(np.load("trace.npz")))
    for number in evaluator.numbers:
        values |= evaluator.run(number, evaluator.operands(number, values))
    product = graph.constants["w"][..., 0].astype(float) @ values["x"]
    np.testing.assert_allclose(values["y"], np.vectorize(math.erf)(product) / 3, rtol=1e-13)
    assert [whole.name(number) for number in evaluator.in_float32] == ["fused"]


@pytest.mark.parametrize(
    ("attributes", "x", "w"),
    [
        ("group = 2, pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]", (6, 5), (3, 2)),
        ("group = 2, strides = [2]", (7,), (3,)),
        ('group = 2, auto_pad = "SAME_UPPER"', (4, 4), (3, 3)),
    ],
)
def test_the_convolution_is_that_of_onnxs_plain_reference(attributes, x, w):
    shapes = {"x": (1, 4, *x), "w": (6, 2, *w), "b": (6,)}
    tensors = {name: normal(*shape, dtype=F64) for name, shape in shapes.items()}
    graph = Graph(f"y = Conv<{attributes}>(x, w, b)", **tensors)
    feed = graph.feed()
    ours = ReferenceEvaluator(graph.proto(), new_ops=[operators.Conv]).run(None, feed)
    plain = ReferenceEvaluator(graph.proto(), optimized=False).run(None, feed)
    np.testing.assert_allclose(ours, plain, rtol=0, atol=1e-13)
