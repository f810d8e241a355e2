"""WebGPU encodes a replay ahead. One that is then not needed changes nothing, and is freed."""

import os
from pathlib import Path

import numpy as np

from graphs import Graph, normal
from harness import Session, assert_close, bind, counting, device_zeros, in_subprocess, to_device

HOT = 4  # runs, after which the next is encoded ahead


def doubling(size):
    return Session(Graph("y = Add(x, x)", x=normal(size)))


def test_the_end_of_a_session_writes_none_of_its_outputs_again():
    session, x, y = doubling(64), to_device(np.ones(64, np.float32)), device_zeros(64)
    binding = bind(session, {"x": x}, {"y": y})
    for _ in range(HOT):
        session.ort.run_with_iobinding(binding)
    x.update_inplace(np.full(64, 5, np.float32))
    with counting() as growth:
        del session, binding
    assert growth["device_bytes"] <= 0
    assert y.numpy().tolist() == [2] * 64


def test_results_that_wait_to_be_read_outlast_the_recordings_that_are_dropped():
    session = doubling(64)
    # More sets of tensors than an Instance keeps recordings for.
    for number in range(7):
        feed, y = session.model.feed(), device_zeros(64)
        binding = bind(session, {"x": to_device(feed["x"])}, {"y": y})
        for _ in range(HOT):
            session.ort.run_with_iobinding(binding)
            assert_close([y.numpy()], session.reference.run(feed))
        session.ort.run_with_iobinding(binding)
        if number % 2:
            session.check()
        assert_close([y.numpy()], session.reference.run(feed))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def opens_and_closes():
    elements, held = 4 << 20, []
    for _ in range(12):
        session = doubling(elements)
        feed = session.model.feed()
        for _ in range(HOT):
            session.run(feed)
        del session, feed
        held.append(resident_bytes())
    # On a software adapter, each session's buffers are three times this in the host's memory.
    assert held[-1] - held[3] < 8 * 4 * elements, held


def test_closed_sessions_leave_no_buffers_in_the_driver():
    in_subprocess(opens_and_closes)
