"""Bad input gives an error that names the cause, the node and the shapes, and harms nothing."""

import re
import sys

import numpy as np
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import F32, I32, U8, Graph, anything, constant, integers, ints, mlp, normal, weights
from harness import (
    ORT_ERRORS,
    Session,
    assert_close,
    bind,
    device_zeros,
    in_subprocess,
    open_session,
    run_bound,
    to_device,
)

pytestmark = pytest.mark.oldest_ort


def failure(session, feed):
    with pytest.raises(ORT_ERRORS) as error:
        session.run(feed)
    return str(error.value)


def mentions_shape(message, shape):
    return re.search(r"(?<!\d)" + r"\s*[,x]\s*".join(map(str, shape)) + r"(?!\d)", message)


# name: (node, tensors, sizes that fit, sizes that do not)
MISFITS = {
    "matmul": ("MatMul(a, b)", {"a": normal(3, "p"), "b": normal("q", 4)}, (5, 5), (5, 7)),
    "matmul-batch": (
        "MatMul(a, b)",
        {"a": normal("p", 3, 4), "b": normal("q", 4, 2)},
        (5, 1),
        (5, 7),
    ),
    "weights": (
        "MatMul(a, b)",
        {"a": normal("q", "p"), "b": weights(6, 4, fan_in=6)},
        (6, 2),
        (5, 7),
    ),
    "gemm-c": ("Gemm(a, a, b)", {"a": normal("p", "p"), "b": normal(1, "q")}, (5, 5), (5, 7)),
    "add": ("Add(a, b)", {"a": normal(3, "p"), "b": normal(3, "q")}, (5, 5), (5, 7)),
    "concat": (
        "Concat<axis = 0>(a, b)",
        {"a": normal(3, "p"), "b": normal(2, "q")},
        (5, 5),
        (5, 7),
    ),
    "reshape": ("Reshape(a, b)", {"a": normal("p", "q"), "b": ints(-1, 4)}, (2, 6), (5, 7)),
    "expand": ("Expand(a, b)", {"a": normal("p", "q"), "b": ints(2, 6)}, (1, 6), (5, 7)),
    "squeeze": ("Squeeze(a, b)", {"a": normal("p", "q"), "b": ints(0)}, (1, 6), (5, 7)),
    "conv-channels": (
        "Conv(a, b)",
        {"a": normal(1, "p", "q"), "b": weights(2, 4, 3, fan_in=12)},
        (4, 9),
        (5, 7),
    ),
    "conv-window": (
        "Conv(a, b)",
        {"a": normal("p", 4, "q"), "b": weights(2, 4, 7, fan_in=28)},
        (1, 9),
        (5, 3),
    ),
    "norm": (
        "LayerNormalization(a, b)",
        {"a": normal("p", "q"), "b": constant(normal(6))},
        (2, 6),
        (5, 7),
    ),
}


@pytest.mark.parametrize("name", MISFITS)
@pytest.mark.parametrize("warm", [False, True], ids=["first-run", "later-run"])
def test_shapes_that_do_not_fit(name, warm):
    call, tensors, good, bad = MISFITS[name]
    good, bad = (dict(zip("pq", sizes, strict=True)) for sizes in (good, bad))
    session = Session(Graph(f"[culprit] z = {call} [innocent] y = Neg(z)", **tensors))
    if warm:
        session.check(**good)
    feed = session.model.feed(**bad)
    message = failure(session, feed)
    assert "culprit" in message
    assert call.partition("(")[0].partition("<")[0] in message
    assert all(mentions_shape(message, array.shape) for array in feed.values()), message
    session.check(**good)


KERNEL_SHAPES = {
    "Conv": {"x": normal(1, 2, 6, 6), "w": normal(2, 2, 3, 3)},
    "ConvTranspose": {"x": normal(1, 2, 6, 6), "w": normal(2, 2, 3, 3)},
    "ConvInteger": {"x": anything(U8, 1, 2, 6, 6), "w": anything(U8, 2, 2, 3, 3)},
    "DeformConv": {"x": normal(1, 2, 6, 6), "w": normal(2, 2, 3, 3), "o": normal(1, 18, 4, 4)},
}


@pytest.mark.parametrize("op", KERNEL_SHAPES)
def test_a_kernel_shape_that_is_not_the_weights(op):
    tensors = KERNEL_SHAPES[op]
    graph = Graph(f"[culprit] y = {op}<kernel_shape = [2, 2]>({', '.join(tensors)})", **tensors)
    with pytest.raises(ORT_ERRORS, match=r"culprit.*kernel_shape does not fit the weights"):
        open_session(graph).run(None, graph.feed())


def test_two_axes_with_one_name_are_not_trusted_to_be_equal():
    session = Session(Graph("[culprit] y = Add(a, b)", a=normal("n", 2), b=normal("n", 2)))
    session.check(n=4)
    session.check({"a": np.ones((4, 2), F32), "b": np.array([[2, 3]], F32)})
    assert "culprit" in failure(session, {"a": np.ones((4, 2), F32), "b": np.ones((3, 2), F32)})
    session.check(n=4)


@pytest.mark.parametrize("shape", [(5, 5), (-1, -1), (-2, 6), (2**40, 2**40)], ids=str)
def test_an_impossible_shape_in_an_input(shape):
    session = Session(Graph("[culprit] y = Reshape(x, s)", x=normal(3, 4), s=integers(0, 1, 2)))
    x = session.model.feed()["x"]
    message = failure(session, {"x": x, "s": ints(*shape)})
    assert "culprit" in message
    assert mentions_shape(message, (3, 4))
    session.check({"x": x, "s": ints(2, 6)})


@pytest.mark.parametrize("shape", [(-3, 1), (2**20, 2**20), (2**40, 2**40)], ids=str)
def test_an_output_too_large_to_exist(shape):
    session = Session(Graph("[culprit] y = Expand(x, s)", x=normal(1, 1), s=integers(0, 1, 2)))
    x = session.model.feed()["x"]
    assert "culprit" in failure(session, {"x": x, "s": ints(*shape)})
    session.check({"x": x, "s": ints(2, 6)})


GATHERS = {"Gather": (2,), "GatherElements": (2, 5), "GatherND": (2, 1)}


@pytest.mark.parametrize("op", GATHERS)
@pytest.mark.parametrize("source", ["host", "computed"])
def test_an_index_out_of_range(op, source):
    prepare = "i = Identity(given)" if source == "host" else "n = Neg(given) i = Min(n, top)"
    graph = Graph(
        f"{prepare} [culprit] picked = {op}(x, i) y = Neg(picked)",
        x=normal(9, 5),
        given=integers(-8, 9, *GATHERS[op]),
        **({} if source == "host" else {"top": ints(2**62)}),
    )
    session = Session(graph)
    # The last two are in range if they are cut to 32 bits.
    for index in (9, -10, 2**31, 2**32 + 1, -(2**40)):
        feed = graph.feed()
        feed["given"].flat[-1] = index if source == "host" else -index
        message = failure(session, feed)
        assert "culprit" in message
        assert "range" in message
        assert mentions_shape(message, (9, 5))
        session.check()


def test_an_index_out_of_range_with_every_tensor_on_the_device():
    graph = Graph(
        "[culprit] y = Gather(x, i)", x=constant(normal(9, 5)), i=integers(0, 9, 5000, dtype=I32)
    )
    session = Session(graph)
    good = graph.feed()
    indices = to_device(np.where(np.arange(5000) == 4321, 10**9, good["i"]).astype(I32))
    binding = bind(session, {"i": indices}, {"y": device_zeros(5000, 5)})
    with pytest.raises(ORT_ERRORS, match="culprit"):
        session.ort.run_with_iobinding(binding)
    indices.update_inplace(good["i"])
    assert_close(run_bound(session, binding), session.reference.run(good))


def test_gather_from_an_empty_tensor():
    session = Session(Graph("[culprit] y = Gather(x, i)", x=normal("n", 3), i=integers(0, 1, 2)))
    assert "culprit" in failure(session, session.model.feed(n=0))
    session.check(n=2)


def test_integer_division_by_zero_harms_nothing():
    session = Session(Graph("y = Div(a, b)", a=anything(I32, 4), b=integers(1, 9, 4, dtype=I32)))
    # ONNX leaves the first two results undefined.
    (y,) = session.run(
        {"a": np.array([7, -(2**31), 9, -9], I32), "b": np.array([0, -1, 2, 2], I32)}
    )
    assert list(y[2:]) == [4, -4]


def test_a_bound_output_of_the_wrong_shape_is_left_alone():
    session = Session(mlp())
    y = device_zeros(2, 16)
    with pytest.raises(ORT_ERRORS, match=r"(?i)shape"):
        run_bound(session, bind(session, session.model.feed(rows=50), {"y": y}))
    assert not y.numpy().any()
    session.check(rows=50)


@pytest.mark.parametrize("pointer", ["host-memory", "too-short"])
def test_a_pointer_that_is_no_device_tensor_is_refused(pointer):
    session = Session(mlp())
    host, short = np.zeros((4096, 16), F32), device_zeros(1, 16)
    address = host.ctypes.data if pointer == "host-memory" else short.data_ptr()
    binding = bind(session, {}, {"y": "cpu"})
    binding.bind_input("x", "webgpu", 0, F32, host.shape, address)
    with pytest.raises(ORT_ERRORS, match=r"(?i)device|buffer"):
        run_bound(session, binding)
    session.check(rows=3)


def open_without_an_adapter():
    assert reprise.devices() == []
    with pytest.raises(ORT_ERRORS, match=r"(?i)adapter"):
        open_session(mlp())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's loaders can hide drivers")
def test_no_adapter(tmp_path):
    missing = str(tmp_path / "no_driver.json")
    variables = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "OCL_ICD_VENDORS")
    in_subprocess(open_without_an_adapter, **dict.fromkeys(variables, missing))


AWKWARD_NAMES = [
    'quote" and \\ backslash',
    "line\nbreak\r\ttab\x01\u2028",
    "*/ } fn main() { /*",
    "%s %n {} {0}",
    "<b>a,b&c</b>",
    "名前 🎲",
    "x" * 5000,
]


@pytest.mark.parametrize("name", AWKWARD_NAMES, ids=range(len(AWKWARD_NAMES)))
def test_names_stay_text(name):
    graph = Graph("y = Add(a, b)", a=normal("p"), b=normal("q"))
    node = graph.nodes[0]
    node.name, node.input[0], node.output[0] = name, f"in {name}", f"out {name}"
    graph.inputs = {node.input[0]: normal(f"axis {name}"), "b": normal("q")}
    graph.outputs = [node.output[0]]
    session = Session(graph)
    session.check(**{f"axis {name}": 3, "q": 3})
    assert session.placement[name]["device"]
    assert session.dispatches[0]["nodes"] == [name]
    assert name[:20].splitlines()[0] in failure(session, graph.feed(**{f"axis {name}": 3, "q": 2}))


def test_unnamed_nodes_are_called_after_their_output():
    session = Session(Graph("total = Add(a, b)", a=normal("p"), b=normal("q")))
    assert "Add_total" in failure(session, session.model.feed(p=3, q=2))
    assert "Add_total" in session.placement
