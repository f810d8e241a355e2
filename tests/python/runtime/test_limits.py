"""Graphs at and past the limits of docs/limits.md."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest

import harness
from bench import scaling

MAX_RANK = 16
# Half of what macOS gives a thread. Recursion through 4,000 nodes has 65 bytes for each.
SMALL_STACK = 256 << 10
RANDOM = np.random.default_rng(0)


def parse(signature, lines):
    body = "\n".join(lines)
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 17]> g {signature} {{ {body} }}'
    )


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def integers(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()"


def check(model, *feeds, **options):
    session = harness.Session(model, **options)
    for feed in feeds:
        harness.assert_close(session.run(feed), session.reference.run(feed))
    return session


def repeated(count, step):
    """`step` makes {b} from {a}. The chain goes from x to y."""
    names = ["x", *(f"v{i}" for i in range(1, count)), "y"]
    return [step.format(a=names[i], b=names[i + 1]) for i in range(count)]


def self_gathers():
    """Each node reads its operand at two places, which doubles the work of the one before."""
    lines = repeated(200, "{b} = Gather({a}, {a})")
    # Two cycles of odd length, which no number of squarings makes trivial.
    return parse("(int64[n] x) => (int64[n] y)", lines), {"x": np.array([1, 2, 0, 4, 5, 6, 7, 3])}


def rolls():
    step = "{b}_twice = Concat<axis = 0>({a}, {a}) {b} = Slice({b}_twice, from, to)"
    lines = [integers("from", 1), integers("to", 8), *repeated(200, step)]
    return parse("(float[7] x) => (float[7] y)", lines), {"x": floats(7)}


def arithmetic_on_a_size():
    step = "{b}_half = Div({a}, two) {b}_rest = Mod({a}, seven) {b} = Add({b}_half, {b}_rest)"
    lines = [integers("two", 2), integers("seven", 7), "x = Shape(data)", *repeated(1500, step)]
    lines.append("z = Tile(data, y)")
    return parse("(float[n] data) => (float[m] z)", lines), {"data": floats(100)}


def views_of_a_range():
    step = "{b}_t = Transpose({a}) {b} = Reshape({b}_t, shape)"
    lines = [
        "zero = Constant<value_int = 0>() one = Constant<value_int = 1>() n = Size(data)",
        "shape = Shape(data) count = Range(zero, n, one) x = Reshape(count, shape)",
        *repeated(100, step),
    ]
    return parse("(float[a, b] data) => (int64[a, b] y)", lines), {"data": floats(11, 9)}


def equal_sizes():
    """Each size is found equal to the one before it, from the last to the first."""
    count = 2000
    lines = [f"a{i} = Abs(x{i})" for i in range(count)]
    lines.append(f"all = Concat<axis = 0>({', '.join(f'a{i}' for i in range(count))})")
    lines.append(f"s{count - 1} = ReduceMax(all)")
    lines += [
        f"t{i} = Add(s{i}, x{i}) u{i} = Add(t{i}, x{i - 1}) s{i - 1} = ReduceMin(u{i})"
        for i in range(count - 1, 0, -1)
    ]
    inputs = ", ".join(f"float[n{i}] x{i}" for i in range(count))
    return parse(f"({inputs}) => (float[1] s0)", lines), {f"x{i}": floats(3) for i in range(count)}


def loops():
    step = """{b} = Loop(twice, "", {a})
        <body = g (int64 i, bool c, float[3] s) => (bool d, float[3] t)
        {{ d = Identity(c) t = Add(s, x) }}>"""
    lines = ["twice = Constant<value_int = 2>()", *repeated(600, step)]
    return parse("(float[3] x) => (float[3] y)", lines), {"x": floats(3)}


def nested_branches():
    """As deep as a protocol buffer can be nested."""
    inner = "y0 = Neg(x)"
    for i in range(1, 30):
        inner = f"""y{i} = If(c) <then_branch = g () => (float[3] y{i - 1}) {{ {inner} }},
            else_branch = g () => (float[3] e{i}) {{ e{i} = Abs(x) }}>"""
    model = parse("(float[3] x, bool c) => (float[3] y29)", [inner])
    return model, {"x": floats(3), "c": np.array(True)}


DEEP = {
    draw.__name__: draw
    for draw in (
        self_gathers,
        rolls,
        arithmetic_on_a_size,
        views_of_a_range,
        equal_sizes,
        loops,
        nested_branches,
    )
}


def check_on_a_small_stack(name):
    if name in DEEP:
        model, feed = DEEP[name]()
    else:
        content, feed = scaling.draw(name, 4000 if "chain" in name else 1000)
        model = onnx.load_from_string(content)
    reference = harness.Reference(model)
    expected = reference.run(feed)
    threading.stack_size(SMALL_STACK)
    with ThreadPoolExecutor(1) as pool:
        # The session is made, run and destroyed on the thread.
        outputs = pool.submit(lambda: harness.open_session(model).run(None, feed)).result()
    harness.assert_close(outputs, expected)


@pytest.mark.sampled
@pytest.mark.parametrize("name", [*scaling.FORMS, *DEEP])
def test_a_large_graph_on_a_small_stack(name):
    harness.in_subprocess(check_on_a_small_stack, name)


def test_one_program_serves_sizes_that_are_too_intricate_to_reason_about():
    content, _ = scaling.draw("size_chain", 600)
    feeds = [{"x0": floats(rows, scaling.WIDTH)} for rows in (3, 40, 7)]
    assert len(check(onnx.load_from_string(content), *feeds).programs) == 1


def padded_on_every_axis(rank, declared=True):
    axes = ", ".join(f"n{axis}" for axis in range(rank))
    lines = [
        integers("pads", *[1] * rank, *[0] * rank),
        integers("flat", -1),
        "[pad] p = Pad(x, pads) [turn] t = Transpose(p) [flatten] y = Reshape(t, flat)",
    ]
    return parse(f"(float[{axes if declared else ''}] x) => (float[m] y)", lines)


def test_the_highest_rank_runs_on_the_device():
    check(padded_on_every_axis(MAX_RANK), {"x": floats(2, 3, *[1] * (MAX_RANK - 3), 2)})


def test_a_higher_rank_goes_to_the_cpu():
    feed = {"x": floats(*[1] * MAX_RANK, 2)}
    session = check(padded_on_every_axis(MAX_RANK + 1), feed, allow_cpu=True)
    assert session.cpu_nodes == {"pad", "turn", "flatten"}
    assert "rank 17, and the device takes at most 16" in session.placement["pad"]["reason"]


def test_a_higher_rank_that_was_not_declared_is_an_error_and_harms_nothing():
    session = harness.Session(parse("(float[] x) => (float[] y)", ["y = Neg(x)"]))
    with pytest.raises(harness.ORT_ERRORS, match="rank 17, and the device takes at most 16"):
        session.run({"x": floats(*[1] * 17)})
    session.check({"x": floats(5)})


def outer_sum(length):
    lines = ["[spread] s = Add(a, b)", "[soften] y = Softmax(s)"]
    return parse(f"(float[{length}, 1] a, float[1, {length}] b) => (float[p, q] y)", lines)


# Past 2^31 elements, and past the 256 MiB of WebGPU's default buffer.
TOO_LARGE = pytest.mark.parametrize(("length", "limits"), [(50_000, "device"), (9000, "baseline")])


@TOO_LARGE
def test_a_tensor_declared_too_large_goes_to_the_cpu(length, limits):
    session = harness.Session(outer_sum(length), allow_cpu=True, limits=limits)
    assert session.cpu_nodes == {"spread", "soften"}
    assert "larger than a buffer" in session.placement["spread"]["reason"]


@TOO_LARGE
def test_a_tensor_that_turns_out_too_large_is_an_error_and_harms_nothing(length, limits):
    session = harness.Session(outer_sum("n"), limits=limits)
    for _ in range(2):  # With no Program yet, and then with one.
        # A softmax of very long rows reads them thrice, so its operand is stored too.
        first = "spread" if length > 16384 else "soften"
        with pytest.raises(harness.ORT_ERRORS, match=rf"'{first}'.*\[{length},{length}\].*at most"):
            session.run({"a": floats(length, 1), "b": floats(1, length)})
        session.check({"a": floats(5, 1), "b": floats(1, 5)})
