"""Variants that the first run does not need are built in the background."""

import os

import pytest

from graphs import Graph, normal, weights
from harness import Session, counting, in_subprocess
from onnxruntime_ep_reprise import stats
from onnxruntime_ep_reprise._library import finish_compiling

ROWS = (1, 3, 40, 700)


def product(width):
    """Each test has its own width, so that no other has built its shaders."""
    return Graph("y = MatMul(x, w)", x=normal("rows", 72), w=weights(72, width, fan_in=72))


@pytest.mark.parametrize(("width", "waits"), [(212, True), (228, False)])
def test_other_sizes_compile_nothing_in_the_foreground(width, waits):
    finish_compiling()
    session = Session(product(width), tuning="gpu")
    with counting() as whole:
        with counting() as first:
            session.check(rows=700)
        if waits:
            finish_compiling()
        for rows in ROWS:
            session.check(rows=rows)
        finish_compiling()
    assert len(session.programs) == 1
    assert 1 <= first["shader_compilations"] == whole["shader_compilations"] <= 2
    assert whole["background_compilations"] > 0


def leave_early(forks):
    session = Session(product(244), tuning="gpu")
    session.check(rows=700)
    if forks and os.fork() == 0:
        del session.ort
        os._exit(int(stats()["pending_compilations"] > 0))
    if forks:
        assert os.wait()[1] == 0
    return session


@pytest.mark.parametrize("forks", [False, True])
def test_a_process_may_end_or_fork_meanwhile(forks):
    in_subprocess(leave_early, forks)
