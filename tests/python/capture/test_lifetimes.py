"""Nothing leaks, nothing dangles, and the interpreter can always exit."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from graphs import mlp
from harness import (
    Reference,
    Session,
    assert_close,
    bind,
    device_zeros,
    in_subprocess,
    open_session,
    run_options,
    settled_stats,
    to_device,
)


@pytest.mark.oldest_ort
@pytest.mark.parametrize("allocated_by", ["caller", "ort"])
def test_a_device_tensor_outlives_its_session(allocated_by, capture, alive):
    session = Session(mlp(), enableGraphCapture=capture)
    feed = session.model.feed(rows=5)
    (expected,) = session.reference.run(feed)
    y = device_zeros(5, 16) if allocated_by == "caller" else "webgpu"
    binding = bind(session, feed, {"y": y})
    session.ort.run_with_iobinding(binding)
    if allocated_by == "ort":
        y = binding.get_outputs()[0]
    del session, binding
    # Python's wrapper of an output that ORT allocated holds on to the session.
    assert allocated_by == "ort" or alive() == []
    later = Session(mlp())
    later.check(rows=5)
    assert_close([y.numpy()], [expected])
    assert_close(later.run({"x": y}), later.reference.run({"x": expected}))


def leave_work_in_flight(capture):
    session = Session(mlp(width=256, inner=512), enableGraphCapture=capture)
    x = to_device(session.model.feed(rows=500)["x"])
    binding = bind(session, {"x": x}, {"y": device_zeros(500, 256)})
    for _ in range(5):
        session.ort.run_with_iobinding(binding)
    # A cycle, so that these die in the interpreter's last collection or not at all.
    kept = [session, binding, x, Session(mlp())]
    kept.append(kept)
    return kept


@pytest.mark.oldest_ort
def test_the_interpreter_exits_with_sessions_alive_and_work_in_flight(capture):
    assert "panic" not in in_subprocess(leave_work_in_flight, capture).stderr


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def soak(kind, count):
    graph = mlp()
    model, reference = graph.proto(), Reference(graph)

    def check(session, rows, graph_id=None):
        feed = graph.feed(rows=rows)
        assert_close(session.run(None, feed, run_options(graph_id)), reference.run(feed))

    long_lived, unnamed = open_session(model, enableGraphCapture=1), open_session(model)

    def capture_and_release(count):
        for cycle in range(count):
            check(long_lived, 8, cycle)
            check(long_lived, 8, cycle)
            long_lived.release_captured_graph(cycle)

    def sessions(count):
        for cycle in range(count):
            check(open_session(model, enableGraphCapture=cycle % 2), 8)

    def shapes(distinct):
        # Each round begins at the largest size, so that it ends with the same buffers reserved.
        others = np.random.default_rng(distinct).permutation(np.arange(1, count))
        for rows in [count, count, *others[: distinct - 1]]:
            check(unnamed, int(rows))

    repeat = {"releases": capture_and_release, "sessions": sessions, "shapes": shapes}[kind]
    repeat(count // 10)
    device_bytes, host_bytes = settled_stats()["device_bytes"], resident_bytes()
    repeat(count)
    assert settled_stats()["device_bytes"] == device_bytes
    assert len(settled_stats()["graphs"]) == (kind == "shapes")
    assert resident_bytes() - host_bytes < 10 * 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("releases", 50),
        ("sessions", 50),
        pytest.param("releases", 2000, marks=pytest.mark.full),
        pytest.param("sessions", 2000, marks=pytest.mark.full),
        pytest.param("shapes", 1000, marks=pytest.mark.full),
    ],
)
def test_memory_returns_to_where_it_was(kind, count):
    in_subprocess(soak, kind, count)
