"""Reprise under the name of Microsoft's provider."""

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, normal
from harness import ORT_ERRORS, PROVIDER, counting, in_subprocess, loadable

MICROSOFT = "WebGpuExecutionProvider"
# Strings are left to the CPU provider, so tensors are copied both ways.
MODEL = Graph("a = Neg(x) b = Cast<to = 8>(a) c = Cast<to = 1>(b) y = Abs(c)", x=normal(3, 2))


def run_under(*names):
    feed = MODEL.feed()
    for name in names:
        reprise.register(name=name)
    for name in names:
        session = ort.InferenceSession(loadable(MODEL), providers=[name], enable_fallback=False)
        assert session.get_providers()[0] == name
        with counting() as growth:
            (y,) = session.run(None, feed)
        np.testing.assert_allclose(y, np.abs(feed["x"]), rtol=1e-4)
        assert growth["dispatches"] == 2
        with pytest.raises(ORT_ERRORS, match="the option limits cannot be"):
            providers = [(name, {"limits": "none"})]
            ort.InferenceSession(loadable(MODEL), providers=providers, enable_fallback=False)
    on_device = ort.OrtValue.ortvalue_from_numpy(feed["x"], "webgpu", 0)
    np.testing.assert_array_equal(session.run(None, {"x": on_device})[0], y)


@pytest.mark.parametrize("names", [(MICROSOFT, PROVIDER), (PROVIDER, MICROSOFT)])
def test_it_answers_to_both_names_in_one_process(names):
    in_subprocess(run_under, *names)


def test_no_other_name_is_taken():
    with pytest.raises(ValueError, match=f"must be {PROVIDER} or {MICROSOFT}"):
        reprise.register(name="CUDAExecutionProvider")
