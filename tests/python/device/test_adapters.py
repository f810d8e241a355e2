"""Two adapters in one process, and a process that is forked."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, normal, weights
from harness import (
    BACKEND,
    ORT_ERRORS,
    Reference,
    Session,
    assert_close,
    bind,
    counting,
    in_subprocess,
    in_threads,
    open_session,
    run_options,
    to_device,
)


def two_adapters(folder, backend=BACKEND):
    """Return the variables under which the software driver is there twice."""
    if backend == "opencl" and "pocl" in os.environ.get("OCL_ICD_VENDORS", ""):
        return {"POCL_DEVICES": "pthread pthread"}
    manifest = Path(os.environ.get("VK_DRIVER_FILES", ""))
    if not manifest.name.startswith("lvp_icd"):
        if len(reprise.devices()) < 2:
            pytest.skip("needs two adapters, or lavapipe's manifest in VK_DRIVER_FILES")
        return {}
    twin = json.loads(manifest.read_text())
    library = manifest.parent / twin["ICD"]["library_path"]
    if not library.is_file():
        pytest.skip("lavapipe's manifest does not say where its library is")
    # The loader takes each library once, however many manifests name it.
    twin["ICD"]["library_path"] = shutil.copy(library, folder)
    (folder / "twin.json").write_text(json.dumps(twin))
    return {"VK_DRIVER_FILES": os.pathsep.join([str(manifest), str(folder / "twin.json")])}


def layer():
    return Graph("t = MatMul(x, w) y = Tanh(t)", x=normal("n", 8), w=weights(8, 8, fan_in=8))


def use_both():
    first, second, also_second = sessions = [
        Session(layer(), **options) for options in ({}, {"deviceId": 1}, {"device_id": 1})
    ]
    # Pipelines are shared within an adapter.
    for session, compiles in zip(sessions, (True, True, False), strict=True):
        with counting() as growth:
            session.check(n=3)
        assert growth["dispatches"] > 0
        assert (growth["shader_compilations"] > 0) == compiles

    def work(session):
        return lambda rng: [session.check(n=int(rng.integers(2, 9))) for _ in range(20)]

    in_threads(work(first), work(second))

    feed = second.model.feed(n=3)
    expected = second.reference.run(feed)
    # ORT numbers a session's memory by device_id, and knows nothing of deviceId.
    for session, number in (second, 0), (also_second, 1):
        x = ort.OrtValue.ortvalue_from_numpy(feed["x"], "webgpu", 1)
        binding = bind(session, {"x": x}, {})
        binding.bind_output("y", "webgpu", number)
        session.ort.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu(), expected)

    with pytest.raises(ORT_ERRORS, match="lost"):
        second.ort.run(None, feed, run_options(entries={"reprise.inject_device_loss": "1"}))
    with pytest.raises(ORT_ERRORS, match="lost"):
        also_second.run(feed)
    first.check(n=3)


def test_two_adapters_work_side_by_side(tmp_path):
    in_subprocess(use_both, **two_adapters(tmp_path))


def in_fork(action):
    """The child leaves through the interpreter's and the libraries' exit handlers."""
    child = os.fork()
    if child == 0:
        signal.alarm(120)
        action()
        sys.exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, status


def fork_before_and_after_opening():
    graph = layer()
    feed = graph.feed(n=3)
    # Not the CPU provider, whose own pool of threads does not survive a fork.
    expected = Reference(graph, numpy=True).run(feed)

    def check(session):
        np.testing.assert_allclose(session.run(None, feed), expected, atol=1e-5)

    reprise.register()
    in_fork(lambda: check(open_session(graph)))

    session = open_session(graph)
    check(session)
    tensor = to_device(feed["x"])

    def try_everything():
        for action in (
            lambda: session.run(None, feed),
            lambda: open_session(graph),
            lambda: open_session(graph, deviceId=1),
            lambda: to_device(feed["x"]),
            lambda: tensor.update_inplace(feed["x"]),
            tensor.numpy,
        ):
            with pytest.raises(ORT_ERRORS, match=r"forked after the GPU was opened.*spawn"):
                action()

    in_fork(try_everything)
    check(session)
    np.testing.assert_array_equal(tensor.numpy(), feed["x"])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_process_gets_an_error_and_its_parent_goes_on(tmp_path):
    in_subprocess(fork_before_and_after_opening, **two_adapters(tmp_path))
