"""captureFrames and enablePIXCapture, read back with RenderDoc.

What a device shows a debugger is fixed when it opens, so most of these need a process of their own.
"""

import gc
import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import onnxruntime as ort
import pytest

from debuggers import (
    Capture,
    RenderDoc,
    renderdoc_environment,
    renderdoc_is_loaded,
    windows,
)
from graphs import Graph, mlp, normal
from harness import (
    BACKEND,
    ORT_ERRORS,
    PROVIDER,
    Reference,
    Session,
    assert_close,
    in_subprocess,
    in_threads,
    loadable,
    open_session,
)
from tools.display import xvfb
from traces import AWKWARD_NAMES, awkward_mlp, chain

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs Debian's programs"),
    pytest.mark.skipif(BACKEND == "opencl", reason="OpenCL refuses frame capture"),
]


def nodes_of(capture):
    return [label.rpartition(" (")[0] for label in capture.dispatches]


@contextmanager
def busy_neighbour():
    """Keep an uncaptured session of three dispatches running. Yield a wait for its next run."""
    session = Session(chain(3), fusion=0, poisonScratch=0)
    stop, ran, failures = threading.Event(), threading.Event(), []

    def work():
        try:
            while not stop.is_set():
                session.check()
                ran.set()
        except BaseException as error:
            failures.append(error)

    def wait():
        ran.clear()
        assert ran.wait(120), failures

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    wait()
    yield wait
    stop.set()
    thread.join()
    assert not failures


def captures_first_runs(folder):
    session = Session(mlp(), captureFrames=folder, captureFrameCount=4, poisonScratch=0)
    assert "ENABLE_VULKAN_RENDERDOC_CAPTURE=1" not in os.popen("env").read()
    with busy_neighbour() as wait:
        for rows in (4, 4, 4, 9, 4, 4):
            session.check(rows=rows)
            wait()


def test_each_of_the_first_runs_is_a_file_with_this_session_alone(tmp_path):
    folder = tmp_path / "new" / "é frames"
    folder.mkdir(parents=True)
    (folder / "session1-run2.rdc").write_text("an earlier capture")
    in_subprocess(captures_first_runs, str(folder), **renderdoc_environment(tmp_path))
    names = [f"session1-run{run}.rdc" for run in ("1", "2-2", "3", "4")]
    assert {file.name for file in folder.iterdir()} == {*names, "session1-run2.rdc"}
    assert (folder / "session1-run2.rdc").read_text() == "an earlier capture"
    for name in names:
        capture = Capture(folder / name)
        assert nodes_of(capture) == ["first, relu", "second"]
        assert capture.dispatches[0].startswith("first, relu (MatMul, ")
        assert capture.names >= {"x", "w1", "active", "w2", "y"}
        assert "vkQueuePresentKHR" not in capture.calls


def captures_in_hard_cases(folder):
    """The neighbour opens the device, so only the variable can have loaded RenderDoc."""
    with busy_neighbour():
        Session(awkward_mlp(), captureFrames=f"{folder}/names").check(rows=2)

        graph = mlp()
        shared = open_session(graph, captureFrames=f"{folder}/threads", captureFrameCount=3)

        def run_shared(rng):
            feed = graph.feed(rng, rows=3)
            assert_close(shared.run(None, feed), Reference(graph).run(feed))

        in_threads(*[run_shared] * 4)

        settings = ort.SessionOptions()
        settings.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        settings.inter_op_num_threads = 3
        options = {"captureFrames": f"{folder}/parallel", "forceCpuNodeNames": "relu"}
        parallel = ort.InferenceSession(loadable(graph), settings, [(PROVIDER, options)])
        feed = graph.feed(rows=3)
        assert_close(parallel.run(None, feed), Reference(graph).run(feed))

        graph = Graph("[add] y = Add(a, b)", a=normal("m"), b=normal("n"))
        failing = Session(graph, captureFrames=f"{folder}/failing", captureFrameCount=2)
        with pytest.raises(ORT_ERRORS, match="Add"):
            failing.run(graph.feed(m=2, n=3))
        failing.check(m=2, n=2)

        Path(folder, "file").touch()
        with pytest.raises(ORT_ERRORS, match="cannot make the folder"):
            open_session(graph, captureFrames=f"{folder}/file/frames")


def test_preloading_with_awkward_names_threads_and_failures(tmp_path):
    environment = renderdoc_environment(tmp_path) | {"REPRISE_VERBOSE": "1"}
    in_subprocess(
        captures_in_hard_cases, str(tmp_path), **environment, REPRISE_DEBUGGER="renderdoc"
    )

    def read(name):
        return [nodes_of(Capture(file)) for file in sorted((tmp_path / name).glob("*.rdc"))]

    assert read("names") == [[", ".join(AWKWARD_NAMES[:2]), AWKWARD_NAMES[2]]]
    assert read("threads") == [["first, relu", "second"]] * 3
    assert read("parallel") == [["first", "second"]]
    assert read("failing") == [[], ["add"]]


def captures_after_a_neighbour(folder):
    Session(chain(1)).check()
    Session(mlp(), captureFrames=folder).check(rows=2)


def test_a_process_that_renderdoc_started_needs_no_variable(tmp_path):
    environment = renderdoc_environment(tmp_path) | {"LD_PRELOAD": "librenderdoc.so"}
    in_subprocess(captures_after_a_neighbour, str(tmp_path), **environment)
    assert nodes_of(Capture(tmp_path / "session2-run1.rdc")) == ["first, relu", "second"]


def asks_too_late(folder):
    Session(mlp()).check(rows=2)
    with pytest.raises(ORT_ERRORS, match=r"too late.*REPRISE_DEBUGGER=renderdoc"):
        open_session(mlp(), captureFrames=folder)
    assert not renderdoc_is_loaded()


def test_renderdoc_is_not_loaded_unasked_and_says_when_it_is_too_late(tmp_path):
    in_subprocess(asks_too_late, str(tmp_path / "frames"), **renderdoc_environment(tmp_path))
    assert not (tmp_path / "frames").exists()


def lacks_everything(folder):
    with pytest.raises(ORT_ERRORS, match=r"RenderDoc was not found.*renderdoccmd"):
        open_session(mlp(), captureFrames=folder)
    os.environ["REPRISE_DEBUGGER"] = "pix"
    with pytest.raises(ORT_ERRORS, match=r"REPRISE_DEBUGGER.*labels, renderdoc"):
        open_session(mlp())
    del os.environ["REPRISE_DEBUGGER"]
    for name, reason in (("", "DISPLAY is not set"), ("no such", "cannot be opened")):
        os.environ["DISPLAY"] = name
        with pytest.raises(ORT_ERRORS, match=f"enablePIXCapture.*{reason}.*Install Xvfb"):
            open_session(mlp(), enablePIXCapture=1)
    Session(mlp()).check(rows=2)


def test_a_missing_renderdoc_or_display_says_what_to_install(tmp_path):
    in_subprocess(lacks_everything, str(tmp_path), VK_LOADER_LAYERS_DISABLE="~implicit~")


def presents_frames(folder):
    with busy_neighbour() as wait:
        session = Session(mlp(), enablePIXCapture=1, poisonScratch=0)
        assert windows() == ["IsUnMapped"]
        renderdoc = RenderDoc(f"{folder}/run")
        renderdoc.capture_next_frames(3)
        for _ in range(3):
            wait()
        assert not renderdoc.is_capturing()
        # The first run's present starts the first captured frame.
        for _ in range(6):
            session.check(rows=4)
            wait()
        del session
        gc.collect()
        assert windows() == []
        wait()


def test_each_run_ends_one_frame(tmp_path):
    environment = renderdoc_environment(tmp_path) | {"REPRISE_DEBUGGER": "renderdoc"}
    with xvfb() as (_, variables):
        in_subprocess(presents_frames, str(tmp_path), **environment | variables)
    files = sorted(tmp_path.glob("*.rdc"))
    assert [file.name for file in files] == [f"run_frame{run}.rdc" for run in (1, 2, 3)]
    for capture in map(Capture, files):
        # A frame is a stretch of time, so it holds the neighbour's work too.
        own = [nodes for nodes in nodes_of(capture) if nodes not in ("n0", "n1", "n2")]
        assert own == ["first, relu", "second"]
        assert capture.names >= {"x", "w1", "active", "w2", "y"}
        assert capture.calls.count("vkQueuePresentKHR") == 1


def outlives_its_display(server):
    with busy_neighbour():
        sessions = [Session(mlp(), enablePIXCapture=1) for _ in range(10)]
        in_threads(*[lambda rng: [sessions[0].run(mlp().feed(rng, rows=2)) for _ in range(9)]] * 3)
        assert len(windows()) == 10
        assert not renderdoc_is_loaded()
        os.kill(server, signal.SIGTERM)
        while Path(f"/proc/{server}/stat").read_text().split()[2] != "Z":
            time.sleep(0.01)
        with pytest.raises(ORT_ERRORS, match="display has gone"):
            sessions[1].check(rows=2)
        del sessions[1:]
        gc.collect()
    return sessions


def test_presenting_needs_no_debugger_and_survives_the_display():
    with xvfb() as (server, variables):
        result = in_subprocess(outlives_its_display, server.pid, **variables)
    assert "no labels" in result.stderr
    assert "REPRISE_DEBUGGER=labels" in result.stderr


@pytest.mark.parametrize("count", ["0", "-1", "many"])
def test_a_bad_count_is_refused(tmp_path, count):
    with pytest.raises(ORT_ERRORS, match=r"captureFrameCount.*whole numbers from 1"):
        open_session(mlp(), captureFrames=tmp_path, captureFrameCount=count)
