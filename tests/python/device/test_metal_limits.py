"""What wgpu holds of the things that Metal limits, counted on the Vulkan driver beneath it.

wgpu makes the same command buffers and query sets for every API. Apple's GPUs take no timestamp
inside a pass, which REPRISE_TIMESTAMP_PASSES imitates.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from graphs import Graph, normal
from harness import Session, in_subprocess
from wrapped_driver import variable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs conda-forge's lavapipe")

UNSUBMITTED_COMMAND_BUFFERS, QUERY_SETS = 4096, 32
DISPATCHES, STEPS, GRAPHS = 2500, 300, 1400


def chain():
    nodes = " ".join(f"x{i + 1} = Cos(x{i})" for i in range(DISPATCHES))
    return Graph(nodes, x0=normal(8)), DISPATCHES


def loop():
    body = """step (int64 i, bool go, float[8] v) => (bool again, float[8] w) {
        again = Identity(go) w = Cos(v) }"""
    nodes = f'y = Loop<body = {body}>(steps, "", x)'
    return Graph(nodes, x=normal(8), steps=np.array(STEPS, np.int64)), STEPS


def profiles(name, folder):
    graph, dispatches = globals()[name]()
    settings = ort.SessionOptions()
    settings.enable_profiling, settings.profile_file_prefix = True, str(Path(folder, "profile"))
    session = Session(graph, settings=settings, fusion=0)
    for _ in range(4):
        session.check()
    events = json.loads(Path(session.ort.end_profiling()).read_text())
    times = [
        int(event["args"]["duration_ns"]) for event in events if "duration_ns" in event["args"]
    ]
    assert len(times) >= 4 * dispatches
    assert 0 < np.median(times) <= max(times) < 1e10
    # With room for the other threads and devices of a process.
    assert 0 < variable("most_unsubmitted").value <= UNSUBMITTED_COMMAND_BUFFERS / 16
    assert 0 < variable("most_query_pools").value <= QUERY_SETS / 4


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["chain", "loop"])
@pytest.mark.parametrize("passes", ["1", "0"])
def test_profiling_stays_within_them(driver, tmp_path, name, passes):
    variables = {"REPRISE_BACKEND": "webgpu", "REPRISE_TIMESTAMP_PASSES": passes}
    in_subprocess(profiles, name, str(tmp_path), **driver | variables)


def replays_many_graphs():
    session = Session(Graph("y = Cos(x)", x=normal("n")), enableGraphCapture=1)
    for graph_id in range(GRAPHS):
        for _ in range(3):
            session.check(graph_id=graph_id, n=graph_id + 1)
    # A replay that is encoded ahead holds three, so all of these graphs' would be too many.
    assert 256 < variable("most_unsubmitted").value <= UNSUBMITTED_COMMAND_BUFFERS / 4


def test_replays_that_are_encoded_ahead_stay_within_them(driver):
    in_subprocess(replays_many_graphs, **driver | {"REPRISE_BACKEND": "webgpu"})
