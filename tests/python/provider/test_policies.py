"""ONNX Runtime's policies, which choose a provider for the user."""

import sys

import onnxruntime as ort
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import mlp
from harness import (
    ORT_ERRORS,
    Reference,
    assert_close,
    counting,
    in_subprocess,
    loadable,
    open_session,
)

pytestmark = pytest.mark.oldest_ort
Policy = ort.OrtExecutionProviderDevicePolicy


def dispatches_under(policy):
    reprise.register()
    graph, settings = mlp(), ort.SessionOptions()
    settings.set_provider_selection_policy(policy)
    feed = graph.feed(rows=3)
    with counting() as growth:
        session = ort.InferenceSession(loadable(graph), settings, enable_fallback=False)
        assert_close(session.run(None, feed), Reference(graph).run(feed))
    return growth["dispatches"]


def test_a_policy_takes_the_adapter_only_if_it_wants_a_gpu():
    assert dispatches_under(Policy.PREFER_GPU) > 0
    assert dispatches_under(Policy.PREFER_CPU) == 0


def has_no_driver():
    for policy in Policy.__members__.values():
        assert dispatches_under(policy) == 0
    ours = [each for each in ort.get_ep_devices() if each.ep_name == reprise.get_ep_name()]
    assert {each.device.type for each in ours} == {ort.OrtHardwareDeviceType.CPU}
    with pytest.raises(ORT_ERRORS, match=r"(?i)install"):
        open_session(mlp())


@pytest.mark.skipif(sys.platform != "linux", reason="hides the drivers of Linux")
@pytest.mark.parametrize("backend", ["webgpu", "vulkan", "opencl"])
def test_without_a_driver_every_policy_runs_on_the_cpu(backend, tmp_path):
    hidden = {"VK_DRIVER_FILES": str(tmp_path / "none.json"), "OCL_ICD_VENDORS": str(tmp_path)}
    in_subprocess(has_no_driver, **hidden, VK_INSTANCE_LAYERS="", REPRISE_BACKEND=backend)
