"""What only the OpenCL backend does. Each test has a process on PoCL, behind opencl_layer.c."""

import ctypes
import gc
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from graphs import Graph, mlp, normal
from harness import (
    ORT_ERRORS,
    Session,
    assert_close,
    device_zeros,
    in_subprocess,
    open_session,
    to_device,
)
from tools import drivers, packages
from traces import Log, chain, kernel_events, profiled_session, read_events

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's PoCL")


@pytest.fixture(scope="module")
def on_pocl(tmp_path_factory):
    """Give a function like `in_subprocess`."""
    layer = tmp_path_factory.mktemp("layer") / "layer.so"
    source = Path(__file__).with_name("opencl_layer.c")
    headers = packages.opencl_headers()
    subprocess.run(["cc", "-shared", "-fPIC", "-I", headers, source, "-o", layer], check=True)
    environment = drivers.pocl_variables() | {
        "REPRISE_BACKEND": "opencl",
        "OPENCL_LAYERS": str(layer),
    }
    return lambda *call, **more: in_subprocess(*call, **environment | more)


def layer():
    return ctypes.CDLL(os.environ["OPENCL_LAYERS"])


def variable(name):
    return ctypes.c_int.in_dll(layer(), name)


def on_device(session):
    """Bind `chain`'s ends to device tensors, so that a run has no result to wait for."""
    output = device_zeros(8)
    binding = session.io_binding()
    binding.bind_ortvalue_input("v0", to_device(np.ones(8, np.float32)))
    binding.bind_ortvalue_output(session.get_outputs()[0].name, output)
    return binding, output


def times_without_waiting(folder):
    session = profiled_session(chain(3), Path(folder), fusion=0)
    binding, output = on_device(session)
    before = variable("waits").value
    for _ in range(20):
        session.run_with_iobinding(binding)
    events = kernel_events(read_events(session.end_profiling()))
    assert len(events) == 60
    assert variable("callbacks_set").value >= 20
    assert variable("waits").value == before
    assert output.numpy().tolist() == [-1] * 8
    assert variable("waits").value == before + 1


def test_the_log_and_the_profile_come_from_callbacks_with_no_wait(on_pocl, tmp_path):
    log = Log(on_pocl(times_without_waiting, str(tmp_path), REPRISE_VERBOSE="1").stdout)
    assert [kernel["nodes"] for kernel in log.kernels()] == [["n0"], ["n1"], ["n2"]] * 20
    assert all(float(kernel["time"]) > 0 for kernel in log.kernels())
    assert not any("falling back" in text for text in log.texts("info"))


def calls_back_in_reverse():
    sessions = [open_session(chain(length), fusion=0) for length in (1, 2, 3, 4)]
    bindings = [on_device(session)[0] for session in sessions]
    variable("hold_callbacks").value = 1
    for session, binding in zip(sessions, bindings, strict=True):
        session.run_with_iobinding(binding)
    count = variable("callbacks_set").value
    while variable("callbacks_held").value < count:
        time.sleep(0.01)
    for _ in range(count):
        os.write(1, b"calling\n")
        layer().call_latest()
        time.sleep(0.05)


def test_lines_keep_their_order_whichever_callback_fires_first(on_pocl):
    output = on_pocl(calls_back_in_reverse, REPRISE_VERBOSE="profile_exec").stdout
    expected = [[f"n{i}"] for length in (1, 2, 3, 4) for i in range(length)]
    assert [kernel["nodes"] for kernel in Log(output).kernels()] == expected
    # The first run's callback was the fourth to fire.
    assert output[: output.index(",exec,")].count("calling") >= 4


def runs_while_refused(refusal, runs_before):
    session = Session(mlp())
    for run in range(4):
        variable(refusal).value = run >= runs_before
        session.check(rows=4)
        open_session(chain(1))  # The end of any logging session waits for what is pending.


@pytest.mark.parametrize(
    ("refusal", "runs_before", "reason", "lines"),
    [
        ("refuse_profiling", 0, "make a queue with profiling: CL_INVALID_QUEUE_PROPERTIES", 8),
        ("refuse_callbacks", 0, "set an event callback: CL_OUT_OF_RESOURCES", 8),
        ("refuse_callbacks", 1, "set an event callback: CL_OUT_OF_RESOURCES", 8),
        ("refuse_times", 0, "run 1 were lost", 6),
    ],
)
def test_a_refusal_falls_back_to_waiting_with_one_warning(
    on_pocl, refusal, runs_before, reason, lines
):
    result = on_pocl(runs_while_refused, refusal, runs_before, REPRISE_VERBOSE="profile_exec")
    log = Log(result.stdout)
    (notice,) = (text for text in log.texts("info") if "falling back" in text)
    assert reason in notice
    assert [float(kernel["time"]) > 0 for kernel in log.kernels()] == [True] * lines


def profiles_without_callbacks(folder):
    variable("refuse_callbacks").value = 1
    graph = mlp()
    session = profiled_session(graph, Path(folder))
    for _ in range(3):
        session.run(None, graph.feed(rows=4))
    assert len(kernel_events(read_events(session.end_profiling()))) == 6


def test_the_profile_falls_back_too(on_pocl, tmp_path):
    assert on_pocl(profiles_without_callbacks, str(tmp_path)).stderr.count("falling back") == 1


def alternates_timed_and_plain(folder):
    """The two kinds of work have a queue each, and every run needs the result of the last."""
    graph = Graph("y = MatMul(x, w)", x=normal(256, 256), w=np.roll(np.eye(256, dtype="f4"), 1, 1))
    sessions = [profiled_session(graph, Path(folder)), open_session(graph)]
    x = graph.feed()["x"]
    tensors = [to_device(x), device_zeros(256, 256)]
    for run in range(20):
        binding = sessions[run % 2].io_binding()
        binding.bind_ortvalue_input("x", tensors[run % 2])
        binding.bind_ortvalue_output("y", tensors[1 - run % 2])
        sessions[run % 2].run_with_iobinding(binding)
    assert_close([tensors[0].numpy()], [np.roll(x, 20, 1)])


def test_timed_and_plain_work_keep_their_order(on_pocl, tmp_path):
    on_pocl(alternates_timed_and_plain, str(tmp_path))


def meets_failures():
    session = Session(mlp())
    session.check(rows=4)

    variable("refuse_memory").value = 1
    with pytest.raises(ORT_ERRORS, match="out of memory"):
        session.check(rows=40000)
    variable("refuse_memory").value = 0
    session.check(rows=4)

    variable("shrink_groups").value = 1
    with pytest.raises(ORT_ERRORS, match=r"work-groups of \d+ threads.*gives it 16"):
        Session(chain(1)).check()
    variable("shrink_groups").value = 0

    variable("fail_work").value = 1
    with pytest.raises(ORT_ERRORS, match="device was lost"):
        session.check(rows=4)
    variable("fail_work").value = 0
    with pytest.raises(ORT_ERRORS, match="device was lost"):
        session.check(rows=4)
    variable("hide_fma").value = 1
    Session(mlp()).check(rows=4)


def test_a_drivers_failures_are_errors_and_a_new_session_recovers(on_pocl):
    on_pocl(meets_failures)


def forks():
    session = Session(mlp())
    session.check(rows=4)
    child = os.fork()
    if child == 0:
        refused = 0
        for attempt in (lambda: session.run(mlp().feed(rows=4)), lambda: open_session(mlp())):
            try:
                attempt()
            except ORT_ERRORS as error:
                refused += "forked" in str(error)
        session.ort = None
        gc.collect()
        os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    session.check(rows=4)


def test_a_forked_process_is_refused(on_pocl):
    on_pocl(forks)


def asks_for_frames(folder):
    for options in ({"captureFrames": folder}, {"enablePIXCapture": 1}):
        with pytest.raises(ORT_ERRORS, match="backend opencl has no frames to capture"):
            open_session(mlp(), **options)
    Session(mlp()).check(rows=4)


def test_frame_capture_is_refused(on_pocl, tmp_path):
    on_pocl(asks_for_frames, str(tmp_path / "frames"), REPRISE_DEBUGGER="renderdoc")
    assert not (tmp_path / "frames").exists()
