"""Sizes near the ends of int64, and sizes that a model computes in floats."""

import numpy as np
import pytest

from graphs import F32, I64, Graph, exactly, ints, normal
from harness import ORT_ERRORS, Session, counting, open_session

MOST, LEAST = np.iinfo(I64).max, np.iinfo(I64).min


@pytest.mark.parametrize(
    "ends",
    [
        (1, 5, MOST),
        (5, 1, LEAST),
        (5, 1, MOST),
        (0, MOST, 2**62),
        (LEAST, MOST, MOST),
        (MOST, LEAST, LEAST),
        (MOST - 3, MOST, 2),
    ],
)
def test_range_does_not_wrap(ends):
    inputs = {name: exactly(value, I64) for name, value in zip("abc", ends, strict=True)}
    graph = Graph("y = Range(a, b, c)", **inputs)
    (y,) = open_session(graph).run(None, graph.feed())
    assert y.tolist() == list(range(*ends))


@pytest.mark.parametrize(
    "bounds", [(1, MOST, MOST), (-1, LEAST, LEAST), (LEAST, MOST, MOST - 1), (0, MOST, 2**40)]
)
def test_slice_does_not_wrap(bounds):
    start, end, step = map(ints, bounds)
    graph = Graph(
        "y = Slice(x, a, b, axes, c)", x=normal("n"), a=start, b=end, c=step, axes=ints(0)
    )
    feed = graph.feed(n=6)
    (y,) = open_session(graph).run(None, feed)
    np.testing.assert_array_equal(y, list(feed["x"])[slice(*bounds)])


@pytest.mark.parametrize(
    ("text", "amounts"),
    [
        ("y = Tile(x, a)", [2**62]),
        ("y = Pad(x, a)", [MOST, MOST]),
        ("y = Reshape(x, a)", [2**62 + 1, 4]),
        ("y = Expand(x, a)", [2**32, 2**32, 4]),
        ("y, z, w = Split(x, a)", [MOST, MOST, 6]),
    ],
)
def test_a_size_that_would_wrap_to_a_small_one_is_refused(text, amounts):
    graph = Graph(text, x=normal("n"), a=exactly(amounts, I64))
    session = open_session(graph)
    with pytest.raises(ORT_ERRORS):
        session.run(None, graph.feed(n=4))


def assert_compiling_ends(graph, feeds):
    session = Session(graph)
    for feed in feeds[:10]:
        session.check(feed)
    programs = len(session.programs)
    with counting() as growth:
        for feed in feeds[10:]:
            session.check(feed)
    assert len(session.programs) - programs <= 2
    assert growth["shader_compilations"] <= 2


PICTURE = normal(1, 2, "h", "w")


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Round", "Identity"])
def test_sizes_scaled_in_floats_share_a_program(rounding):
    graph = Graph(
        f"""shape = Shape(x) real = Cast<to = 1>(shape) scaled = Mul(real, factors)
            whole = {rounding}(scaled) sizes = Cast<to = 7>(whole)
            y = Resize<mode = "linear">(x, , , sizes)""",
        x=PICTURE,
        factors=np.array([1, 1, 0.7, 0.7], F32),
    )
    assert_compiling_ends(graph, [graph.feed(h=20 + 2 * i, w=90 - i) for i in range(30)])


def test_scales_that_are_fed_share_a_program():
    graph = Graph('y = Resize<mode = "linear">(x, , scales)', x=PICTURE, scales=normal(4))
    scales = [np.array([1, 1, 1.13 + i / 17, 1.21 + i / 31], F32) for i in range(30)]
    assert_compiling_ends(graph, [graph.feed(h=9, w=11) | {"scales": each} for each in scales])


def test_crop_boxes_share_a_program():
    graph = Graph(
        """y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">
                     (x, roi, , sizes)""",
        x=PICTURE,
        roi=normal(8),
        sizes=ints(1, 2, 8, 8),
    )
    boxes = [np.array([0, 0, i / 100, i / 90, 1, 1, 0.9, 0.9], F32) for i in range(1, 31)]
    assert_compiling_ends(graph, [graph.feed(h=16, w=16) | {"roi": box} for box in boxes])


def test_ranges_of_floats_share_a_program():
    graph = Graph("y = Range(a, b, c)", a=exactly(0.25), b=normal(), c=exactly(0.5))
    limits = [np.array(3.1 + i * 0.7, F32) for i in range(30)]
    assert_compiling_ends(graph, [graph.feed() | {"b": limit} for limit in limits])
