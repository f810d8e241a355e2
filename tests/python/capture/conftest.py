"""Fixtures for the tests of captured graphs."""

import pytest

import onnxruntime_ep_reprise as reprise
from harness import settled_stats


@pytest.fixture
def alive():
    """A function that lists the captured graphs of the sessions made in this test."""
    older = {graph["session"] for graph in settled_stats()["graphs"]}
    return lambda: [graph for graph in reprise.stats()["graphs"] if graph["session"] not in older]


@pytest.fixture(params=[0, 1], ids=["unnamed", "named"])
def capture(request):
    """Both values of `enableGraphCapture`."""
    return request.param
