"""Where the host can write the device's memory, weights and inputs take no second copy."""

import numpy as np
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import F32, Graph, normal, weights
from harness import BACKEND, Session, assert_close, bind, counting, in_subprocess, to_device

pytestmark = pytest.mark.skipif(
    BACKEND == "opencl" or reprise.devices()[0]["kind"] == "discrete",
    reason="needs WebGPU or Vulkan on unified memory",
)


def stages(expected):
    graph = Graph("y = MatMul(x, w)", x=normal("n", 300), w=weights(300, 101, fan_in=300))
    with counting() as growth:
        session = Session(graph)
        for rows in 50, 50, 50, 77:
            session.check(n=rows)
    sent = 4 * 300 * (101 + 3 * 50 + 77)
    assert growth["bytes_staged"] >= sent if expected else growth["bytes_staged"] == 0


@pytest.mark.parametrize("unified", ["1", "0"])
def test_weights_and_inputs_are_written_in_place(unified):
    in_subprocess(stages, unified == "0", REPRISE_UNIFIED_MEMORY=unified)


def overwrites_what_a_run_still_reads():
    graph = Graph(
        "h = MatMul(x, w) y = MatMul(h, w)", x=normal(200, 200), w=weights(200, 200, fan_in=200)
    )
    session = Session(graph)
    feeds = [graph.feed(np.random.default_rng(seed)) for seed in range(12)]
    x = to_device(np.zeros((200, 200), F32))
    bindings = [bind(session, {"x": x}, {"y": "webgpu"}) for _ in feeds]
    for feed, binding in zip(feeds, bindings, strict=True):
        x.update_inplace(-feed["x"])
        x.update_inplace(feed["x"])
        session.ort.run_with_iobinding(binding)
    for feed, binding in zip(feeds, bindings, strict=True):
        assert_close(binding.copy_outputs_to_cpu(), session.reference.run(feed))


def test_a_write_keeps_its_place_among_runs_that_have_not_ended():
    in_subprocess(overwrites_what_a_run_still_reads, REPRISE_UNIFIED_MEMORY="1")
