"""Memory that a session no longer needs is given back."""

import contextlib
import ctypes
import gc
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, constant, normal
from harness import (
    ORT_ERRORS,
    Session,
    assert_close,
    in_subprocess,
    open_session,
    run_options,
    settled_stats,
)

MIB = 2**20
reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_one_large_request_is_given_back():
    start = settled_stats()["device_bytes"]
    session = Session(Graph("a = Softmax(x) b = Transpose(a) y = Softmax(b)", x=normal("n", 64)))
    session.check(n=60000)
    assert settled_stats()["device_bytes"] - start > 30 * MIB
    for i in range(300):
        session.check(n=8 + i % 5)
    assert settled_stats()["device_bytes"] - start < 4 * MIB
    session.check(n=60000)


def test_a_step_of_a_scan_costs_its_own_bytes():
    graph = Graph(
        """last, y = Scan<num_scan_inputs = 1, body = body (float[1] s, float[1] x) =>
               (float[1] t, float[1] o) { t = Add(s, x) o = Identity(t) }>(first, xs)""",
        first=normal(1),
        xs=normal("n", 1),
    )
    session, feed = Session(graph), graph.feed(n=3000)
    held, finished = [settled_stats()["device_bytes"]], threading.Event()

    def watch():
        while not finished.wait(0.005):
            held.append(reprise.stats()["device_bytes"])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        outputs = session.run(feed)
    finally:
        finished.set()
        watcher.join()
    assert_close(outputs, session.reference.run(feed))
    assert held[0] < max(held) < held[0] + 8 * MIB


def resident_mib():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / MIB


def softmax():
    return Graph("y = Softmax(x)", x=normal("n", 8))


def refuse_many_runs():
    graph = Graph("y = MatMul(x, w)", x=normal("n", "k"), w=constant(normal(8, 8)))
    session = open_session(graph, log_severity=4)
    session.run(None, graph.feed(n=1, k=8))
    wrong, start, refused = graph.feed(n=1, k=9), resident_mib(), 0
    for _ in range(20000):
        try:
            session.run(None, wrong)
        except ORT_ERRORS:
            refused += 1
    assert refused == 20000
    assert resident_mib() - start < 10


def release_many_graphs():
    session, feed = open_session(softmax(), enableGraphCapture=1), softmax().feed(n=2)
    session.run(None, feed)
    marks = [resident_mib()]
    for _ in range(2):
        for number in range(1500):
            session.run(None, feed, run_options(number))
        for number in range(1500):
            session.release_captured_graph(number)
        marks.append(resident_mib())
    first, second = np.diff(marks)
    assert second < 10
    # NVIDIA's Vulkan driver keeps much of what the first round took, and uses it again.
    assert first < 75 or reprise.devices()[0]["kind"] != "software"


def lose_many_devices():
    feed, marks = softmax().feed(n=2), []
    for _ in range(13):
        session = open_session(softmax(), log_severity=4)
        session.run(None, feed)
        with contextlib.suppress(*ORT_ERRORS):
            session.run(None, feed, run_options(entries={"reprise.inject_device_loss": "1"}))
        del session
        marks.append((resident_mib(), len(list(Path("/proc/self/task").iterdir()))))
    grown, threads = np.subtract(marks[-1], marks[2])
    assert grown < 20
    assert threads < 5


@pytest.mark.sampled
@reads_proc
@pytest.mark.parametrize("use", [refuse_many_runs, release_many_graphs, lose_many_devices])
def test_host_memory_comes_back(use):
    # The validation layer keeps records of its own.
    in_subprocess(use, VK_INSTANCE_LAYERS="")
