"""GridSample, AffineGrid, RoiAlign and MaxRoiPool."""

import pytest

from graphs import F16, F32, Graph, integers, ints, normal, uniform
from harness import ORT_ERRORS, Session, check_dynamic, check_static

RUNS = [{"n": n, "h": h, "w": w} for n, h, w in [(2, 9, 11), (1, 2, 3), (0, 5, 5), (3, 4, 7)]]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("padding", "aligned"),
    [
        ("zeros", 0),
        ("reflection", 1),
        pytest.param("border", 1, marks=pytest.mark.full),
        pytest.param("reflection", 0, marks=pytest.mark.full),
    ],
)
def test_grid_sample(mode, padding, aligned):
    graph = Graph(
        f"""y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>
                (x, grid)""",
        x=normal("n", 3, "h", "w"),
        grid=normal("n", "w", 5, 2, std=2),
    )
    check_dynamic(graph, RUNS)


def test_grid_sample_in_f16():
    x, grid = normal(1, 2, 5, 4, dtype=F16), uniform(-1.2, 1.2, 1, 3, 3, 2, dtype=F16)
    check_static(Graph("y = GridSample(x, grid)", x=x, grid=grid))


@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid_of_a_dynamic_size(aligned):
    graph = Graph(
        f"""size = Shape(x)
            grid = AffineGrid<align_corners = {aligned}>(theta, size)
            y = GridSample(x, grid)""",
        x=normal("n", 2, "h", "w"),
        theta=normal("n", 2, 3),
    )
    assert len(check_dynamic(graph, [run for run in RUNS if run["n"]]).programs) == 1


def roi_align(attributes, opset=16):
    return Graph(
        f"""ends = Add(starts, lengths)
            regions = Concat<axis = 1>(starts, ends)
            y = RoiAlign<output_height = 2, output_width = 3, {attributes}>(x, regions, images)""",
        opset,
        x=normal(2, 3, "h", "w"),
        starts=uniform(-3, 6, "n", 2),
        lengths=uniform(0, 14, "n", 2),
        images=integers(0, 2, "n"),
    )


@pytest.mark.parametrize(
    ("opset", "attributes"),
    [
        (16, "sampling_ratio = 2, spatial_scale = 0.5"),
        (16, 'mode = "avg"'),
        (10, 'mode = "avg"'),
        (16, 'mode = "max", coordinate_transformation_mode = "output_half_pixel"'),
    ],
)
def test_roi_align(opset, attributes):
    check_dynamic(roi_align(attributes, opset), RUNS)


@pytest.mark.parametrize("image", [-1, 2])
def test_roi_of_a_missing_image(image):
    graph = roi_align("sampling_ratio = 1")
    with pytest.raises(ORT_ERRORS, match="out of range"):
        Session(graph).run({**graph.feed(n=1, h=4, w=4), "images": ints(image)})


def test_max_roi_pool():
    graph = Graph(
        """ends = Add(starts, lengths)
           regions = Concat<axis = 1>(images, starts, ends)
           y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, regions)""",
        x=normal(2, 3, "h", "w", mean=-3),
        starts=integers(-9, 14, "n", 2, dtype=F32),
        lengths=integers(-2, 22, "n", 2, dtype=F32),
        images=integers(0, 2, "n", 1, dtype=F32),
    )
    check_dynamic(graph, [{"n": 40, "h": 9, "w": 11}, *RUNS])
