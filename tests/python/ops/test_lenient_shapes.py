"""Shapes and types that ONNX forbids or leaves open, and that the CPU provider runs."""

import pytest

from graphs import BOOL, F16, F32, I64, Graph, constant, exactly, normal
from harness import Reference, Session, along, assert_close, check_dynamic, check_static


@pytest.mark.parametrize("count_shape", [(), (1,)])
@pytest.mark.parametrize("step", ["int64 step", "int64[1] step"])
def test_a_loops_step_has_the_rank_that_its_body_declares(count_shape, step):
    graph = Graph(
        f"""y = Loop<body = body ({step}, bool going) => (bool on, row) {{
                on = Identity(going) picked = Gather(x, step) row = Tanh(picked)
            }}>(count, yes)""",
        x=normal("steps", 4),
        count=exactly(3 if not count_shape else [3], I64),
        yes=constant(exactly(True, BOOL)),
    )
    (y,) = Session(graph).check(steps=3)
    assert y.shape == ((3, 1, 4) if "[1]" in step else (3, 4))


@pytest.mark.parametrize("text", ["y = Concat<axis = 0>(a, b)", "y = Concat<axis = 0>(b, a, a)"])
def test_concat_passes_over_an_empty_operand_of_other_sizes(text):
    graph = Graph(text, a=normal("n", "m"), b=normal(2, "width"))
    runs = [{"n": n, "m": m, "width": 4} for n, m in [(3, 4), (0, 0), (0, 7), (0, 4), (1, 4)]]
    check_dynamic(graph, runs)


def test_layer_norm_before_opset_17_has_the_type_of_its_scale():
    graph = Graph(
        "y = LayerNormalization(x, scale, bias)",
        14,
        x=normal("n", "width", dtype=F16),
        scale=constant(normal(8)),
        bias=constant(normal(8)),
    )
    wide = Graph("y = LayerNormalization(x, scale, bias)", x=normal("n", 8), **graph.constants)
    feed = graph.feed(n=3, width=8)
    session = Session(graph, reference=Reference(wide))
    assert_close(session.run(feed), session.reference.run({"x": feed["x"].astype(F32)}))


def test_gemm_takes_a_vector_for_a_row():
    graph = Graph(
        "rows = Squeeze(x) y = Gemm<transB = 1>(rows, w, bias)",
        x=normal("batch", 4, 1),
        w=constant(normal(2, 4)),
        bias=constant(normal(2)),
    )
    check_dynamic(graph, along("batch", 2, 1, 3))


@pytest.mark.parametrize("keep", [0, 1])
@pytest.mark.parametrize(
    "reduction", ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
)
def test_a_scalar_is_reduced(reduction, keep):
    check_static(Graph(f"y = Reduce{reduction}<keepdims = {keep}>(x)", x=exactly(-1.5)))
