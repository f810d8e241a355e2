"""Shape chains, sizes that depend on data, control flow and CPU nodes all replay."""

import numpy as np
import pytest

from graphs import BOOL, F32, I64, Graph, Tensor, bools, integers, ints, mlp, normal, weights
from harness import ORT_ERRORS, Session, counting, settled_stats

W = weights(6, 6, fan_in=6)
X = normal("n", 6)


def boxes(rng, size):
    corners = rng.uniform(0, 4, (*size[:-1], 2))
    return np.concatenate([corners, corners + rng.uniform(1, 3, corners.shape)], axis=-1)


def suppression(attributes="", limit=5):
    return Graph(
        f"""p = Sigmoid(scores)
            kept = NonMaxSuppression{attributes}(boxes, p, limit, overlap, least)
            which = Gather<axis = 1>(kept, two) y = Gather<axis = 1>(boxes, which)""",
        outputs="kept y",
        boxes=Tensor(F32, (2, "n", 4), boxes),
        scores=normal(2, 3, "n"),
        limit=ints(limit),
        overlap=np.array([0.3], F32),
        least=np.array([0.6], F32),
        two=I64(2),
    )


def top_k(attributes=""):
    return Graph(
        f"""above = Greater(x, zero) ones = Cast<to = 7>(above) k = ReduceSum(ones)
            top, y = TopK{attributes}(x, k) z = Neg(top)""",
        x=integers(-9, 9, "n", dtype=F32),
        zero=F32(0),
    )


BRANCHES = """<
    then_branch = yes () => (float[?, ?] t) { m = MatMul(x, w) t = Relu(m) },
    else_branch = no () => (float[?, ?] e) { e = Concat<axis = 0>(x, w) }>"""

MODELS = {
    "shape-chain": lambda: Graph(
        """s = Shape(x) n = Gather(s, first) f = Cast<to = 1>(n) h = Mul(f, half) c = Ceil(h)
           end = Cast<to = 7>(c) top = Slice(x, first, end) y = MatMul(top, w)""",
        x=X,
        w=W,
        first=ints(0),
        half=F32(0.5),
    ),
    "nonzero": lambda: Graph(
        """r = Relu(x) found = NonZero(r) i = Transpose(found) picked = GatherND(x, i)
           y = Sqrt(picked) count = Shape(y)""",
        outputs="found y count",
        x=X,
    ),
    "nonzero-of-bools": lambda: Graph("y = NonZero(x)", x=bools(3, "n", 47)),
    "compress": lambda: Graph(
        "rows = Compress<axis = 0>(x, keep) y = MatMul(rows, w)", x=X, keep=bools("n"), w=W
    ),
    "compress-flat": lambda: Graph("y = Compress(x, keep)", x=X, keep=bools("n")),
    "suppression": suppression,
    "suppression-of-centred-boxes": lambda: suppression("<center_point_box = 1>", limit=1000),
    "top-k": top_k,
    "bottom-k": lambda: top_k("<largest = 0>"),
    "if-on-an-input": lambda: Graph(f"z = If{BRANCHES}(c) y = Neg(z)", c=bools(), x=X, w=W),
    "if-on-data": lambda: Graph(
        f"s = ReduceSum<keepdims = 0>(x) c = Greater(s, zero) y = If{BRANCHES}(c)",
        x=X,
        w=W,
        zero=F32(0),
    ),
    "if-on-a-shape": lambda: Graph(
        f"s = Size(x) c = Greater(s, limit) y = If{BRANCHES}(c)", x=X, w=W, limit=I64(50)
    ),
    "loop-counted": lambda: Graph(
        """y, steps = Loop<body = step (int64 i, bool go, float[?, 6] h)
                                    => (bool on, float[?, 6] next, float[?, 6] seen) {
             on = Identity(go) m = MatMul(h, w) next = Tanh(m)
             f = Cast<to = 1>(i) seen = Add(next, f) }>(trips, yes, x)""",
        trips=integers(1, 6),
        yes=BOOL(True),
        x=X,
        w=W,
    ),
    "loop-until-small": lambda: Graph(
        """y = Loop<body = step (int64 i, bool go, float[?, 6] h) => (bool on, float[?, 6] next) {
             next = Mul(h, half) total = ReduceL1<keepdims = 0>(next) on = Greater(total, half)
           }>("", go_on, x)""",
        go_on=bools(),
        x=X,
        half=F32(0.5),
    ),
    "loop-that-grows": lambda: Graph(
        """y = Loop<body = step (int64 i, bool go, float[?, 6] h) => (bool on, float[?, 6] next) {
             on = Identity(go) m = MatMul(h, w) next = Concat<axis = 0>(x, m) }>(trips, yes, x)""",
        trips=integers(0, 4),
        yes=BOOL(True),
        x=X,
        w=W,
    ),
    "if-inside-loop": lambda: Graph(
        """y = Loop<body = step (int64 i, bool go, float[?, 6] h) => (bool on, float[?, 6] next) {
             on = Identity(go) rest = Mod(i, two) odd = Cast<to = 9>(rest)
             next = If<then_branch = a () => (float[?, 6] t) { t = MatMul(h, w) },
                       else_branch = b () => (float[?, 6] e) { e = Add(h, x) }>(odd)
           }>(trips, yes, x)""",
        trips=integers(2, 6),
        yes=BOOL(True),
        two=I64(2),
        x=X,
        w=W,
    ),
    "scan": lambda: Graph(
        """last, y = Scan<num_scan_inputs = 1, body = step (float[?, 6] h, float[?, 6] item)
                                                  => (float[?, 6] next, float[?, 6] seen) {
             m = MatMul(h, w) s = Add(m, item) next = Tanh(s) seen = Neg(next) }>(x, items)""",
        x=X,
        items=normal(5, "n", 6),
        w=W,
    ),
    "scan-backwards-on-another-axis": lambda: Graph(
        """last, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                          scan_output_axes = [1], scan_output_directions = [1],
                          body = step (float[3] h, float[3] item)
                                   => (float[3] next, float[3] seen) {
             next = Add(h, item) seen = Identity(next) }>(start, items)""",
        start=normal(3),
        items=normal(3, "n"),
    ),
}


def assert_replays(session, feed):
    for _ in range(2):
        session.check(feed)
    with counting() as growth:
        session.check(feed)
    assert growth["replays"] >= 1
    assert growth["shader_compilations"] == growth["buffers_created"] == 0


@pytest.mark.parametrize("name", MODELS)
def test_model_is_right_on_every_run_and_replays(name, capture):
    session = Session(MODELS[name](), enableGraphCapture=capture)
    for n in (40, 40, 40, 40, 1, 1, 1, 7, 7, 300):
        session.check(n=n)
    assert_replays(session, session.model.feed(n=7))


@pytest.mark.parametrize("name", ["nonzero", "compress", "top-k", "suppression"])
def test_everything_then_nothing_is_selected(name):
    session = Session(MODELS[name]())
    for sign in (1, -1, 1):
        feed = session.model.feed(n=9)
        chooser = {"compress": "keep", "suppression": "scores"}.get(name, "x")
        old = feed[chooser]
        feed[chooser] = np.full_like(old, sign > 0) if old.dtype == BOOL else sign * (abs(old) + 1)
        assert (session.check(feed)[0].size == 0) == (sign < 0)


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["nonzero", "if-on-data", "loop-counted", "scan"])
def test_one_graph_owns_every_stage_and_body(name, alive):
    session = Session(MODELS[name](), enableGraphCapture=1)

    def capture_and_release(n):
        for _ in range(6):
            session.check(n=n, graph_id=3)
        (graph,) = alive()
        assert graph["id"] == 3
        with counting() as growth:
            session.ort.release_captured_graph(3)
        assert growth["device_bytes"] <= -graph["bytes"] < 0
        assert alive() == []
        return settled_stats()["device_bytes"]

    # What is left is the weights, whatever the size of the runs.
    assert capture_and_release(7) == capture_and_release(40) == capture_and_release(7)


def test_a_branch_that_is_not_taken_cannot_fail_the_run():
    graph = Graph(
        """y = If<then_branch = yes () => (float[?, ?] t) { [culprit] t = MatMul(x, w) },
                  else_branch = no () => (float[?, ?] e) { e = Neg(x) }>(c)""",
        c=bools(),
        x=normal(2, "n"),
        w=W,
    )
    session = Session(graph)
    session.check(graph.feed(n=5) | {"c": np.array(False)})
    with pytest.raises(ORT_ERRORS, match="culprit"):
        session.run(graph.feed(n=5) | {"c": np.array(True)})
    session.check(graph.feed(n=6) | {"c": np.array(True)})


def with_cpu_nodes(how, **options):
    if how == "forced":
        return Session(mlp(), allow_cpu=True, forceCpuNodeNames="relu", **options), "relu"
    text = "t = Tanh(x) [scaler] s = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(t) y = Neg(s)"
    return Session(Graph(text, x=normal("rows", 3)), allow_cpu=True, **options), "scaler"


@pytest.mark.oldest_ort
@pytest.mark.parametrize("how", ["forced", "unsupported"])
def test_cpu_nodes_load_under_capture_and_warn_once(how, capfd, alive):
    session, node = with_cpu_nodes(how, enableGraphCapture=1)
    for graph_id, rows in [(0, 4), (1, 9), (1, 4), (2, 4)]:
        session.check(rows=rows, graph_id=graph_id)
    assert_replays(session, session.model.feed(rows=4))
    assert {graph["id"] for graph in alive()} == {None}
    (warning,) = [line for line in capfd.readouterr().err.splitlines() if "no effect" in line]
    assert "releas" in warning.lower()
    assert node in warning


def test_release_has_no_effect_with_cpu_nodes(alive):
    session, _ = with_cpu_nodes("forced", enableGraphCapture=1)
    session.check(rows=4)
    before = alive()
    session.ort.release_captured_graph(0)
    assert alive() == before != []
    session.check(rows=4)


def test_cpu_nodes_replay_in_silence_without_the_option(capfd):
    session, _ = with_cpu_nodes("unsupported")
    assert_replays(session, session.model.feed(rows=4))
    assert "no effect" not in capfd.readouterr().err
