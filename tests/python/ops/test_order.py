"""Running sums, sorting, selection and scatter, at sizes on both sides of each change of kernel."""

import re

import numpy as np
import pytest

from graphs import (
    BOOL,
    F16,
    F32,
    I8,
    I32,
    I64,
    U8,
    Graph,
    Tensor,
    anything,
    bools,
    exactly,
    integers,
    ints,
    normal,
    uniform,
)
from harness import ORT_ERRORS, Reference, Session, along, check_dynamic, check_static, counting

full = pytest.mark.full

# Past one scan's 4,096 and two merges' 1,024; then short, empty and odd.
LENGTHS = along("n", 5001, 1, 0, 131, 5001)


def numpy_reference(graph):
    return Reference(graph, numpy=True)


@pytest.mark.parametrize(
    "attributes", ["", "<exclusive = 1, reverse = 1>", pytest.param("<reverse = 1>", marks=full)]
)
def test_cumulative_sum_of_any_length(attributes):
    x = integers(-(2**48), 2**48, 2, "n", 3)
    check_dynamic(Graph(f"y = CumSum{attributes}(x, axis)", x=x, axis=I64(1)), LENGTHS)


def test_cumulative_operators_fuse_and_take_their_axis_from_an_input():
    graph = Graph(
        "e = Exp(x) p = CumProd<exclusive = 1>(e, axis) y = Add(p, x)",
        opset=26,
        x=normal(5, 70, std=0.1),
        axis=exactly(-1, I32),
    )
    session = check_static(graph)
    assert session.kernels == ["scan"]
    session.check(graph.feed() | {"axis": np.array(0, I32)})


def test_cumulative_sum_of_halves_is_taken_in_f32():
    check_static(Graph("y = CumSum(x, axis)", x=uniform(0, 1, 6000, dtype=F16), axis=I64(0)))


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_ties_in_order(largest):
    graph = Graph(
        f"y, i = TopK<axis = 0, largest = {largest}>(x, k)",
        x=integers(-50, 50, "n", 2, dtype=F32),
        k=exactly([0], I64),
    )
    session = Session(graph)
    for n, k in [(2000, 3), (2000, 2000), (1025, 200), (129, 128), (5, 0), (1, 1), (2000, 1500)]:
        session.check(graph.feed(n=n) | {"k": ints(k)})


@pytest.mark.parametrize("dtype", [F16, I64, I8, pytest.param(U8, marks=full)])
def test_top_k_of_every_type(dtype):
    graph = Graph("y, i = TopK(x, k)", x=anything(dtype, 3, 301), k=ints(7))
    feed = graph.feed()
    values, positions = Session(graph, reference=numpy_reference(graph), limits="baseline").run(
        feed
    )
    for row, found, where in zip(feed["x"], values, positions, strict=True):
        expected = sorted(range(len(row)), key=lambda i, row=row: -row[i].item())[:7]
        assert where.tolist() == expected
        np.testing.assert_array_equal(found, row[expected])


def test_top_k_orders_nan_infinities_and_zeros():
    x = exactly([0.0, np.nan, -np.inf, -0.0, np.inf, -1, -np.nan, 0.0])
    graph = Graph("y, i = TopK<k = 8>(x)", opset=9, x=x)
    assert Session(graph).run(graph.feed())[1].tolist() == [1, 6, 4, 0, 3, 7, 5, 2]


def test_top_k_refuses_more_than_there_is():
    graph = Graph("[culprit] y, i = TopK(x, k)", x=normal("n"), k=ints(4))
    session = Session(graph)
    with pytest.raises(ORT_ERRORS, match=r"culprit.*k is 4"):
        session.run(graph.feed(n=3))
    session.check(n=4)


def test_non_zero_of_any_length():
    check_dynamic(Graph("y = NonZero(x)", x=integers(0, 3, 2, "n", dtype=U8)), LENGTHS)


@pytest.mark.parametrize("value", [0, 3])
def test_non_zero_of_a_scalar(value):
    check_static(Graph("y = NonZero(x)", x=exactly(value)))


def test_a_count_costs_one_wait():
    graph = Graph(
        "i = NonZero(x) f = Cast<to = 1>(i) y = ReduceMax(f)", x=integers(0, 2, 3000, dtype=F32)
    )
    session = check_static(graph)
    feed = graph.feed()
    session.check(feed)
    with counting() as growth:
        session.check(feed)
    assert growth["waits"] == 2


def test_compress_with_a_condition_of_another_length():
    graph = Graph("y = Compress<axis = -1>(x, keep)", x=anything(I8, 3, 9), keep=bools("n"))
    check_dynamic(graph, along("n", 9, 4, 0, 20))


@pytest.mark.parametrize("in_order", [0, 1])
def test_unique_elements(in_order):
    text = f"y, first, inverse, counts = Unique<sorted = {in_order}>(x)"
    check_dynamic(Graph(text, x=integers(-200, 200, "n")), along("n", 700, 1, 0, 9))


def test_unique_slices():
    text = "y, first, inverse, counts = Unique<axis = 1>(x)"
    check_dynamic(Graph(text, x=integers(-1, 2, 2, "n", 2, dtype=F32)), along("n", 200, 5))


def many_boxes(limit):
    def sample(rng, size):
        corners = rng.uniform(0, 40, (*size[:-1], 2))
        return np.concatenate([corners, corners + rng.uniform(-6, 6, corners.shape)], axis=-1)

    return Graph(
        "y = NonMaxSuppression(boxes, scores, limit, overlap)",
        boxes=Tensor(F32, (1, "n", 4), sample),
        scores=integers(0, 500, 1, 2, "n", dtype=F32),
        limit=ints(limit),
        overlap=uniform(0, 0.5, 1),
    )


@pytest.mark.parametrize("limit", [2**63 - 1, 0, 7, 200])
def test_suppression_among_many_boxes(limit):
    check_dynamic(many_boxes(limit), along("n", 1000, 0, 65))


@pytest.mark.parametrize(
    ("limit", "boxes", "variant"), [(500, 60_000, ""), (5000, 8000, "blocks")], ids=["few", "many"]
)
def test_suppression_keeps_its_count_from_one_dispatch_to_the_next(limit, boxes, variant):
    """No box overlaps another by this much. A software adapter slices the dispatch for few."""
    graph = many_boxes(limit)
    session = Session(graph)
    (kept,) = session.check(graph.feed(n=boxes) | {"overlap": np.float32([0.99])})
    assert len(kept) == 2 * limit
    dispatches = session.programs[0]["dispatches"]
    assert [each for each in dispatches if each["kernel"] == "suppress"][-1]["variant"] == variant


def scatter_elements(reduction, dtype=F32, rows=3):
    values = bools if dtype is BOOL else lambda *shape: integers(-3, 4, *shape, dtype=dtype)
    if reduction == "mul" and dtype is F32:
        values = lambda *shape: uniform(0.9, 1.1, *shape)  # noqa: E731
    return Graph(
        f'y = ScatterElements<axis = 1, reduction = "{reduction}">(x, i, u)',
        x=values(3, 41),
        i=integers(-30, 11, rows, "n", dtype=I32),
        u=values(rows, "n"),
    )


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatter_elements_with_duplicates(reduction):
    check_dynamic(scatter_elements(reduction, rows=2), LENGTHS)


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [("mul", F32), ("min", I64), ("max", I8), ("add", F16), ("add", BOOL), ("none", U8)],
)
def test_scatter_elements_of_every_type(reduction, dtype):
    check_static(scatter_elements(reduction, dtype), {"n": 99}, limits="baseline")


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_scatter_slices(reduction):
    graph = Graph(
        f'y = ScatterND<reduction = "{reduction}">(x, i, u)',
        x=normal(5, "k", 3),
        i=integers(-4, 4, "n", 2, 2),
        u=normal("n", 2, 3),
    )
    # Without a reduction, ORT's threads would race on the duplicates.
    sizes = [{"n": n, "k": k} for n, k in [(90, 4), (0, 5), (1, 7)]]
    check_dynamic(graph, sizes, reference=numpy_reference(graph))


@pytest.mark.parametrize("with_shape", [False, True])
def test_max_unpool(with_shape):
    window = "<kernel_shape = [2, 2], strides = [2, 2]>"
    graph = Graph(
        f"y = MaxUnpool{window}(x, i{', shape' * with_shape})",
        x=normal(1, 2, 3, 4),
        i=Tensor(I64, (1, 2, 3, 4), lambda rng, size: rng.permutation(96)[:24].reshape(size)),
        shape=ints(1, 2, 7, 9),
    )
    check_static(graph)


def cache_update(mode):
    return Graph(
        f'[culprit] y = TensorScatter<mode = "{mode}">(cache, update, i)',
        opset=24,
        cache=normal(2, 3, 12, 4),
        update=normal(2, 3, "n", 4),
        i=integers(0, 8 if mode == "linear" else 2**40, 2),
    )


def test_cache_update_writes_only_its_rows():
    session = check_dynamic(cache_update("linear"), along("n", 5, 1, 3))
    # Two check all the indices before anything is written, and a shared cache skips the copy.
    assert session.kernels == ["reduce", "map", "map", "update"]


def test_circular_cache_update():
    check_dynamic(cache_update("circular"), along("n", 12, 1, 7))


@pytest.mark.parametrize("start", [-1, 8, 2**32])
def test_cache_update_that_does_not_fit_is_an_error(start):
    session = Session(cache_update("linear"))
    with pytest.raises(ORT_ERRORS, match=f"culprit.*index {start} is out of range"):
        session.run(session.model.feed(n=5) | {"i": ints(0, start)})
    session.check(n=5)


@pytest.mark.parametrize(
    "text",
    [
        "[culprit] y = ScatterElements(x, j, u)",
        '[culprit] y = ScatterElements<reduction = "add">(x, j, u)',
        "k = Unsqueeze(j, one) [culprit] y = ScatterND(x, k, u)",
        "[culprit] g = Gather(x, j) y = Slice(g, zero, one)",
    ],
    ids=["elements", "sum", "slices", "gather-that-is-cut"],
)
def test_index_out_of_range_is_an_error(text):
    graph = Graph(
        f"j = Neg(i) {text}",
        x=normal(5),
        i=exactly([1, -4, 5], I64),
        u=normal(3),
        zero=ints(0),
        one=ints(1),
    )
    session = Session(graph)
    for bad in (5, -6, 2**32):
        with pytest.raises(ORT_ERRORS, match=f"culprit.*index {bad} is out of range"):
            session.run(graph.feed() | {"i": ints(1, 2, -bad)})
    session.check()


@pytest.mark.parametrize("lengths", ['""', "lengths"])
def test_scan_with_a_batch_axis(lengths):
    graph = Graph(
        f"""last, y = Scan<num_scan_inputs = 1, directions = [1],
             body = step (float[2] h, float[2] item) => (float[2] next, float[2] seen) {{
             next = Add(h, item) seen = Mul(next, w) }}>({lengths}, start, items)""",
        opset=8,
        lengths=exactly([4, 1, 3], I64),
        start=normal(3, 2),
        items=normal(3, 4, 2),
        w=normal(2),
    )
    check_static(graph)


@full
@pytest.mark.parametrize(
    "graph",
    [
        Graph("y = CumSum(x, axis)", x=integers(-9, 10, 5_000_003, dtype=I32), axis=I64(0)),
        Graph("y = NonZero(x)", x=bools(1001, 1003)),
        Graph("y, i = TopK(x, k)", x=normal(2, 151_936), k=ints(50)),
        Graph("y, first, inverse, counts = Unique(x)", x=integers(0, 10**5, 100_003)),
        Graph(
            'y = ScatterElements<reduction = "add">(x, i, u)',
            x=integers(0, 9, 3),
            i=integers(0, 2, 200_003),
            u=integers(0, 2**40, 200_003),
        ),
    ],
    ids=lambda graph: graph.nodes[0].op_type,
)
def test_large(graph):
    Session(graph).check()


@full
def test_suppression_of_a_detector_sized_list():
    Session(many_boxes(2**63 - 1)).check(n=20_000)


@pytest.mark.parametrize("reduction", ["add", "max", "none"])
def test_scattering_rows_sorts_one_index_for_each(reduction):
    graph = Graph(
        f"""size = Shape(u)  at = Expand(i, size)
            y = ScatterElements<reduction = "{reduction}">(x, at, u)""",
        x=normal(20, 3, 5),
        i=integers(-20, 20, "rows", 1, 1),
        u=normal("rows", 3, 5),
    )
    session = check_dynamic(graph, along("rows", 70, 1, 0, 300))
    sorts = [each["shapes"] for each in session.dispatches if each["kernel"] == "merge"]
    assert sorts
    assert all(re.search(r"-> i32\[\d+\]$", shapes) for shapes in sorts)


def test_very_many_indices_are_sorted_by_rows_in_the_runs_that_repeat_them():
    graph = Graph(
        'y = ScatterElements<reduction = "add">(x, at, u)',
        x=normal(300, 2, 256),
        at=integers(-300, 300, "rows", 2, 256),
        u=normal("rows", 2, 256),
    )
    session, feed = Session(graph), graph.feed(rows=2048)
    feed["at"][:] = feed["at"][:, :1, :1]
    session.check(feed)
    sorts = [each["shapes"] for each in session.dispatches if each["kernel"] == "merge"]
    assert sorts
    assert all(re.search(r"-> i32\[\d+\]$", shapes) for shapes in sorts)
    same = feed["at"][-1, 0, 0]
    feed["at"][-1, -1, -1] = (same + 1) % 300
    session.check(feed)
    feed["at"][-1, -1, -1] = 300
    with pytest.raises(ORT_ERRORS, match="300"):
        session.run(feed)
    feed["at"][-1, -1, -1] = same
    session.check(feed)
