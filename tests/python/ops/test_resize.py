"""Resize and Upsample. ONNX's own cases, in test_conformance.py, cover each attribute once."""

import numpy as np
import pytest

from graphs import BOOL, F16, F32, I64, U8, Graph, anything, exactly, integers, ints, normal
from harness import ORT_ERRORS, Reference, Session, check_dynamic, check_static

full = pytest.mark.full

PICTURES = [
    {"n": n, "h": h, "w": w} for n, h, w in [(2, 20, 31), (1, 5, 7), (0, 6, 6), (3, 37, 12)]
]


def floats(*values):
    return np.array(values, F32)


def resize(mode, transform="half_pixel", more=""):
    return f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "{transform}"{more}>'


@pytest.mark.parametrize(
    ("mode", "transform", "more"),
    [
        ("nearest", "asymmetric", ', nearest_mode = "floor"'),
        ("linear", "half_pixel", ""),
        ("cubic", "align_corners", ""),
        pytest.param("nearest", "half_pixel", "", marks=full),
        pytest.param("linear", "half_pixel_symmetric", "", marks=full),
        pytest.param("cubic", "pytorch_half_pixel", ", exclude_outside = 1", marks=full),
        pytest.param("linear", "half_pixel", ", antialias = 1", marks=full),
        pytest.param("cubic", "half_pixel", ", antialias = 1, exclude_outside = 1", marks=full),
    ],
)
@pytest.mark.parametrize(("channels", "scales"), [(8, (2, 2)), (3, (0.6, 1.7))], ids=str)
def test_constant_scales_share_a_program(mode, transform, more, channels, scales):
    graph = Graph(
        resize(mode, transform, more) + '(x, "", scales)',
        x=normal("n", channels, "h", "w"),
        scales=floats(1, 1, *scales),
    )
    # The empty batch has its own.
    assert len(check_dynamic(graph, PICTURES).programs) <= 2


@pytest.mark.parametrize(
    ("transform", "rounding"),
    [
        ("asymmetric", "floor"),
        ("half_pixel", "round_prefer_floor"),
        pytest.param("asymmetric", "ceil", marks=full),
        pytest.param("pytorch_half_pixel", "round_prefer_ceil", marks=full),
        pytest.param("tf_half_pixel_for_nn", "floor", marks=full),
        pytest.param("align_corners", "round_prefer_floor", marks=full),
    ],
)
def test_nearest_breaks_ties_as_the_cpu_does(transform, rounding):
    text = resize("nearest", transform, f', nearest_mode = "{rounding}"') + '(x, "", "", sizes)'
    session = Session(Graph(text, x=normal("n"), sizes=integers(1, 2, 1)))
    rng = np.random.default_rng(0)
    for _ in range(150):
        # A common factor makes positions that are exactly on a tie.
        before, after = rng.integers(1, 60, 2) * rng.choice([1, 2, 6, 50])
        session.check({"x": np.arange(before, dtype=F32) % 7, "sizes": ints(after)})
    assert len(session.programs) <= 4


@pytest.mark.parametrize("scale", [0.53, 0.7, 1.3, 1.9, 1 / 3, 37.1 / 16])
def test_sizes_from_scales_round_as_on_the_cpu(scale):
    graph = Graph('y = Resize(x, "", scales)', x=normal("n"), scales=floats(scale))
    check_dynamic(graph, [{"n": n} for n in (10, 30, 100, 160, 300, 700, 900, 1000)])


def test_positions_are_exact_past_a_floats_digits():
    before, after = (1 << 24) + 1001, 1003
    text = resize("nearest", "asymmetric", ', nearest_mode = "floor"') + '(x, "", "", sizes)'
    graph = Graph(text, x=anything(U8, before), sizes=ints(after))
    feed = graph.feed()
    (y,) = Session(graph).run(feed)
    np.testing.assert_array_equal(y, feed["x"][np.arange(after) * before // after])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_sizes_that_change_between_runs(mode):
    graph = Graph(
        resize(mode) + '(x, "", "", sizes)', x=normal(1, 2, "h", "w"), sizes=integers(1, 2, 4)
    )
    session = Session(graph)
    for before, after in [
        ((8, 16), (18, 33)),
        ((9, 5), (1, 5)),
        ((1, 7), (4, 3)),
        ((3, 3), (3, 3)),
    ]:
        feed = graph.feed(h=before[0], w=before[1])
        session.check({**feed, "sizes": ints(1, 2, *after)})


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_crop_that_leaves_the_input(mode):
    text = resize(mode, "tf_crop_and_resize", ", extrapolation_value = 9.0, axes = [3, 2]")
    graph = Graph(
        text + '(x, roi, "", sizes)',
        x=normal(1, 2, "h", "w"),
        roi=floats(-0.25, 1.125, 1, 0.125),
        sizes=ints(9, 5),
    )
    check_dynamic(graph, [{"h": 7, "w": 12}, {"h": 20, "w": 4}])


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (7, 'y = Upsample<mode = "{}", scales = [1.0, 1.0, 2.5, 3.0]>(x)'),
        (9, 'y = Upsample<mode = "{}">(x, up)'),
        (10, 'y = Resize<mode = "{}">(x, down)'),
        (11, 'y = Resize<mode = "{}">(x, none, none, sizes)'),
    ],
)
def test_old_opsets(mode, opset, text):
    given = {
        "up": floats(1, 1, 1.5, 2),
        "down": floats(1, 1, 0.4, 1.5),
        "none": floats(),
        "sizes": ints(1, 2, 4, 11),
    }
    used = {name: value for name, value in given.items() if name in text}
    check_static(Graph(text.format(mode), opset, x=normal(1, 2, 7, 5), **used))


@pytest.mark.parametrize(
    ("mode", "dtype"), [("linear", F16), ("nearest", U8), ("nearest", I64), ("nearest", BOOL)]
)
def test_types(mode, dtype):
    text = resize(mode) + '(x, "", scales)'
    graph = Graph(text, x=anything(dtype, 1, 2, 5, 3), scales=floats(1, 1, 2, 3))
    if dtype is F16:
        check_static(graph)
        return
    feed = graph.feed()
    (y,) = Session(graph, reference=Reference(graph, numpy=True)).run(feed)
    np.testing.assert_array_equal(y, feed["x"].repeat(2, 2).repeat(3, 3))


@pytest.mark.parametrize("scale", [0, -1, np.nan, np.inf])
def test_bad_scale(scale):
    graph = Graph('y = Resize(x, "", scales)', x=normal(4), scales=exactly([scale]))
    with pytest.raises(ORT_ERRORS, match="out of range"):
        Session(graph).run(graph.feed())
