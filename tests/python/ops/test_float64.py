"""float64 in size arithmetic and in tables, which stays on the device."""

import numpy as np
import pytest

from compiled import compile_model
from graphs import F16, F32, F64, I64, Graph, exactly, integers, ints, normal, onnx_type
from harness import Reference, Session, along, assert_close, check_dynamic, open_session

WIDE = "Cast<to = 11>"


def resized(scale):
    return Graph(
        f"""shape = Shape<start = 2>(x) wide = {WIDE}(shape) scaled = Mul(wide, scale)
            whole = Floor(scaled) sides = Cast<to = 7>(whole) sizes = Concat<axis = 0>(kept, sides)
            y = Resize<mode = "linear">(x, "", "", sizes)""",
        x=normal(1, 2, "h", "w"),
        scale=F64(scale),
        kept=ints(1, 2),
    )


def test_sizes_round_as_float64_does_and_share_a_program():
    # 90 x 0.7 is just below 63 in float64, and 63 in float32.
    assert np.floor(90 * F64(0.7)) != np.floor(F32(90) * F32(0.7))
    runs = [{"h": h, "w": w} for h, w in [(90, 20), (91, 23), (100, 21)]]
    wide = check_dynamic(resized(0.7), runs)
    assert len(wide.programs) == 1


def test_a_compiled_model_keeps_the_arithmetic(tmp_path):
    graph = resized(0.7)
    session = open_session(compile_model(graph, tmp_path / "compiled.onnx"))
    for h in (90, 7):
        feed = graph.feed(h=h, w=9)
        assert_close(session.run(None, feed), Reference(graph).run(feed))


UNARY = ["Abs", "Ceil", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Round", "Sqrt"]
BINARY = ["Add", "Div", "Max", "Min", "Mul", "Pow", "Sub"]
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]


def test_every_operation_gives_the_float32_that_the_cpu_gives():
    text = f"""shape = Shape(x) column = Reshape(shape, tall) n = Sub(column, four) wide = {WIDE}(n)
               a = Div(wide, two) single = Cast<to = 1>(shape) m = Mul(single, by) b = {WIDE}(m) """
    text += " ".join(f"{op} = {op}(a) y{op} = Cast<to = 1>({op})" for op in UNARY)
    text += "".join(f" {op} = {op}(a, b) y{op} = Cast<to = 1>({op})" for op in BINARY)
    text += "".join(f" y{op} = {op}(a, b)" for op in COMPARISONS)
    graph = Graph(
        f"{text} whole = Cast<to = 6>(a) any = Cast<to = 9>(a) square = Pow(a, k)"
        " y = Cast<to = 1>(square)",
        x=normal("p", "q", "r"),
        tall=ints(3, 1),
        four=I64(4),
        by=F32([2.5 / 9, -1, 0.1]),
        two=F64(2),
        k=I64(2),
    )
    session = Session(graph)
    for p, q, r in [(9, 1, 4), (11, 2, 5)]:
        feed = graph.feed(p=p, q=q, r=r)
        for output, expected in zip(session.run(feed), session.reference.run(feed), strict=True):
            np.testing.assert_array_equal(output, expected, strict=True)


def test_digits_beyond_float32_survive_movement():
    graph = Graph(
        f"""n = Shape(x) wide = {WIDE}(n) both = Concat<axis = 0>(extra, wide)
            last = Gather(both, at) next = Add(last, large) y = Cast<to = 7>(next)""",
        x=normal("p", "q"),
        extra=F64([0.5]),
        at=ints(2, 1),
        large=F64(2**52),
    )
    assert Session(graph).check(p=3, q=5)[0].tolist() == [2**52 + 5, 2**52 + 3]


def test_a_size_that_waits_for_one_that_only_the_device_knows():
    graph = Graph(
        f"""size = Size(mask) all = {WIDE}(size) found = NonZero(mask) count = Size(found)
            some = {WIDE}(count) share = Div(some, all) y = Cast<to = 1>(share)""",
        mask=integers(0, 2, "n"),
    )
    session = check_dynamic(graph, along("n", 70))
    first = len(session.programs)
    for n in (71, 72, 73):
        session.check(n=n)
    assert len(session.programs) == first


def test_a_loop_that_reads_a_size_from_outside():
    graph = Graph(
        f"""size = Size(x) wide = {WIDE}(size) y = Loop(steps, "", x) <body =
              step (int64 i, bool go, float[n] h) => (bool on, float[n] o) {{
                on = Identity(go) root = Sqrt(wide) scale = Cast<to = 1>(root)
                o = Div(h, scale) }}>""",
        x=normal("n"),
        steps=I64(2),
    )
    session = check_dynamic(graph, along("n", 70))
    first = len(session.programs)
    session.check(n=71)
    assert len(session.programs) == first


def test_a_branch_with_a_square_root():
    graph = Graph(
        f"""y = If(c) <then_branch = a () => (float[n] t) {{
                size = Size(x) wide = {WIDE}(size) root = Sqrt(wide) scale = Cast<to = 1>(root)
                t = Div(x, scale) }},
              else_branch = b () => (float[n] e) {{ e = Neg(x) }}>""",
        c=exactly(True, np.bool_),
        x=normal("n"),
    )
    session = check_dynamic(graph, along("n", 3, 8))
    session.check(graph.feed(n=4) | {"c": np.array(False)})


@pytest.mark.parametrize("dtype", [F32, F16])
def test_a_table_is_narrowed_to_the_nearest(dtype):
    rng = np.random.default_rng(0)
    singles = rng.integers(0, 0x7F7FFFFF, 2000, np.uint32).view(F32)
    ties = (singles.astype(F64) + np.nextafter(singles, np.inf)) / 2
    edges = [0, np.inf, np.nan, 1e-320, 1e300, 2.0**128, 2.0**128 - 2.0**103, 2.0**-126, 1e-46]
    table = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), edges])
    table = np.concatenate([table, -table, rng.standard_normal(999)])
    graph = Graph(
        f"rows = Gather(table, at) y = Cast<to = {onnx_type(dtype)}>(rows)",
        table=table,
        at=exactly(rng.permutation(len(table)), I64),
    )
    feed = graph.feed()
    (output,) = Session(graph, reference=Reference(graph, numpy=False)).run(feed)
    with np.errstate(over="ignore"):
        expected = table[feed["at"]].astype(F32).astype(dtype)
    # A GPU may flush the subnormal ones.
    flushed = (np.abs(expected) < np.finfo(F32).tiny) & (output == 0)
    np.testing.assert_array_equal(output, np.where(flushed, 0, expected), strict=True)


def test_each_row_of_a_table_takes_the_same_program():
    graph = Graph(
        "row = Gather(table, step) scale = Cast<to = 1>(row) y = Mul(x, scale)",
        table=np.linspace(0.1, 3, 10),
        step=integers(0, 10, 1),
        x=normal(3, 4),
    )
    assert len(check_dynamic(graph, [{}] * 6).programs) == 1


ON_THE_CPU = {
    "an output": (f"[a] wide = {WIDE}(n) [b] y = Sqrt(wide)", "the output 'y' is float64"),
    "an unknown operation": (
        f"[a] wide = {WIDE}(n) [b] z = Sin(wide) [c] y = Cast<to = 1>(z)",
        "as node 'b' (Sin) uses it",
    ),
    "arithmetic on a table": (
        "[a] row = Gather(table, n) [b] z = Sqrt(row) [c] y = Cast<to = 1>(z)",
        "as node 'b' (Sqrt) uses it",
    ),
    "data": (f"[a] wide = {WIDE}(x) [b] z = Abs(wide) [c] y = Cast<to = 1>(z)", "'x' is data"),
}


def of_a_size(text):
    return Graph(f"[first] n = Shape(x) {text}", x=normal("n"), table=np.linspace(1, 2, 9))


@pytest.mark.parametrize(("text", "reason"), ON_THE_CPU.values(), ids=ON_THE_CPU)
def test_nodes_that_share_a_value_go_to_the_cpu_together(text, reason):
    graph = of_a_size(text)
    session = check_dynamic(graph, along("n", 3), allow_cpu=True)
    assert session.cpu_nodes == {node.name for node in graph.nodes} - {"first"}
    assert reason in session.placement["a"]["reason"]


def test_one_node_forced_to_the_cpu_takes_the_others_along():
    graph = of_a_size(f"[a] w = {WIDE}(n) [b] z = Sqrt(w) [c] y = Cast<to = 1>(z)")
    session = check_dynamic(graph, along("n", 3), allow_cpu=True, forceCpuNodeNames="b")
    assert session.cpu_nodes == {"a", "b", "c"}


def test_a_value_cannot_wait_for_a_node_on_the_cpu():
    graph = of_a_size(
        f"""[a] wide = {WIDE}(n) [b] single = Cast<to = 1>(wide) [between] m = Tanh(single)
            [c] other = {WIDE}(m) [d] z = Add(wide, other) [e] y = Cast<to = 1>(z)"""
    )
    session = check_dynamic(graph, along("n", 3), allow_cpu=True, forceCpuNodeNames="between")
    assert "would have to wait for the CPU" in session.placement["d"]["reason"]
