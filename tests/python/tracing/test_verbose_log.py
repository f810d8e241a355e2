"""REPRISE_VERBOSE. A session reads the environment when it is made, and flushes when it ends."""

import ctypes
import gc
import os
import select
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from graphs import Graph, exactly, mlp, normal, weights
from harness import (
    ORT_ERRORS,
    Session,
    bind,
    counting,
    device_zeros,
    in_subprocess,
    in_threads,
    open_session,
    run_options,
    to_device,
)
from traces import AWKWARD_NAMES, PREFIX, Log, awkward_mlp, chain

DESCRIPTION = ("operator", "kernel", "variant", "nodes", "shapes", "flops", "bytes")


@pytest.fixture
def logged(monkeypatch, capfd):
    """Give a function that calls `work` under REPRISE_VERBOSE and returns the log."""

    def call(verbose, work, **environment):
        for name, value in {"REPRISE_VERBOSE": verbose, **environment}.items():
            monkeypatch.setenv(name, value)
        work()
        gc.collect()
        return Log(capfd.readouterr().out)

    return call


def run_mlp(runs=2, **options):
    session = Session(mlp(), **options)
    for _ in range(runs):
        session.check(rows=4)


def described(log):
    return [[kernel[key] for key in DESCRIPTION] for kernel in log.kernels()]


def test_a_line_for_each_kernel(logged):
    planned = []

    def work():
        session = Session(mlp(), enableGraphCapture=1)
        for graph_id in (7, 7, -1):
            session.check(rows=4, graph_id=graph_id)
        planned.extend(session.dispatches * 3)

    kernels = logged("profile_exec", work).kernels()
    assert [kernel["graph_id"] for kernel in kernels] == ["7"] * 4 + ["-1"] * 2
    for kernel, dispatch in zip(kernels, planned, strict=True):
        dispatch = dispatch | {"operator": dispatch["op"]}
        assert [str(kernel[key]) for key in DESCRIPTION] == [
            str(dispatch[key]) for key in DESCRIPTION
        ]
        assert float(kernel["time"]) > 0


def test_both_modes_print_the_same_kernels(logged):
    with counting() as asynchronous:
        first = logged("1", run_mlp)
    with counting() as synchronous:
        second = logged("1", run_mlp, REPRISE_ASYNC_VERBOSE="0")
    assert described(first) == described(second)
    assert len(first.kernels()) == 4
    assert asynchronous["waits"] == asynchronous["submits"] == 2
    assert synchronous["waits"] >= 2 + 4
    assert not any("falling back" in text for text in first.texts("info") + second.texts("info"))


@contextmanager
def blocked_output():
    """Make standard output a full pipe. Yield a function that drains it until N lines have come."""
    reader, writer = os.pipe()
    while select.select([], [writer], [], 0)[1]:
        os.write(writer, b"\n" * select.PIPE_BUF)
    original = os.dup(1)
    os.dup2(writer, 1)

    def drain(lines):
        text = b""
        while text.count(b",exec,") < lines:
            assert select.select([reader], [], [], 120)[0]
            text += os.read(reader, 1 << 16)

    try:
        yield drain
    finally:
        os.dup2(original, 1)
        os.close(reader)


def returns_before_its_lines():
    """Standard output is a full pipe, so no line can appear until this function drains it."""
    graph = mlp()
    session = Session(graph, poisonScratch=0)
    feed = graph.feed(rows=4)
    binding = bind(session, {"x": to_device(feed["x"])}, {"y": device_zeros(4, 16)})
    with blocked_output() as drain:
        with counting() as grown:
            for _ in range(20):
                session.ort.run_with_iobinding(binding)
        assert grown["waits"] == 0
        # No further call of Reprise is needed for the lines to come.
        drain(40)


@pytest.mark.skipif(sys.platform == "win32", reason="needs select on a pipe")
def test_a_run_with_device_outputs_returns_before_its_lines_appear():
    in_subprocess(returns_before_its_lines, REPRISE_VERBOSE="profile_exec")


def leave_a_session_alive():
    graph = Graph("y = MatMul(x, w)", x=normal(512, 512), w=weights(512, 512, fan_in=512))
    session = Session(graph, poisonScratch=0)
    binding = bind(session, {"x": to_device(graph.feed()["x"])}, {"y": device_zeros(512, 512)})
    for _ in range(3):
        session.ort.run_with_iobinding(binding)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((session, binding)))


def test_the_header_comes_first_and_the_end_of_the_process_prints_the_rest():
    started = time.time()
    output = in_subprocess(
        leave_a_session_alive, REPRISE_VERBOSE="1", REPRISE_VERBOSE_TIMESTAMP="1"
    ).stdout
    # Vulkan's validation layer may have greeted before them.
    version, template, device = output[output.index(PREFIX) :].splitlines()[:3]
    assert version.startswith(PREFIX + "info,Reprise 0.")
    assert template == (
        PREFIX + "info,template:timestamp,operation,session,graph_id,operator,kernel,variant,"
        "nodes,shapes,flops,bytes,time"
    )
    assert "device:" in device
    products = [kernel for kernel in Log(output).kernels() if kernel["flops"] != "0"]
    stamps = [float(kernel["timestamp"]) / 1000 for kernel in products]
    assert len(stamps) == 3
    assert [started, *stamps] == sorted([started, *stamps])
    assert stamps[-1] < time.time()


def test_lines_of_concurrent_sessions_are_whole_and_in_order(logged):
    def runs(rng):
        graph = chain(40)
        session = open_session(graph, fusion=0)
        for _ in range(10):
            session.run(None, graph.feed(rng))

    kernels = logged("profile_exec", lambda: in_threads(runs, runs, runs)).kernels()
    assert [kernel["nodes"] for kernel in kernels] == [[f"n{i}"] for i in range(40)] * 30
    assert all(len({k["session"] for k in kernels[i : i + 40]}) == 1 for i in range(0, 1200, 40))


def floods_a_blocked_log():
    """With nobody reading, runs stop at the bound of 1,024 pending submits, and nothing is lost."""
    graph = chain(1)
    session = Session(graph, poisonScratch=0)
    binding = bind(session, {"v0": device_zeros(8)}, {"v1": device_zeros(8)})
    done = []

    def flood():
        for _ in range(1100):
            done.append(session.ort.run_with_iobinding(binding))

    thread = threading.Thread(target=flood, daemon=True)
    with blocked_output() as drain:
        thread.start()
        while len(done) < 1024 and thread.is_alive():
            time.sleep(0.01)
        thread.join(1)
        reached = len(done)
        drain(1100)
        thread.join()
    assert reached == 1024


@pytest.mark.skipif(sys.platform == "win32", reason="needs select on a pipe")
def test_pending_timings_are_bounded():
    in_subprocess(floods_a_blocked_log, REPRISE_VERBOSE="profile_exec")


def test_no_timestamps_falls_back_and_says_so_once(logged):
    log = logged("profile_exec", lambda: run_mlp(3, limits="baseline"))
    assert len(log.kernels()) == 6
    assert sum("no timestamps" in text for text in log.texts("info")) == 1


def test_a_failed_delivery_falls_back_and_says_so_once(logged):
    def work():
        graph = mlp()
        session = Session(graph)
        failing = run_options(entries={"reprise.inject_timing_failure": "1"})
        session.ort.run(None, graph.feed(rows=4), failing)
        # The end of any logging session waits for what is pending.
        open_session(chain(1))
        with counting() as grown:
            for _ in range(3):
                session.check(rows=4)
        assert grown["waits"] >= 3 + 6

    log = logged("profile_exec", work)
    assert len(log.kernels()) == 6
    (notice,) = (text for text in log.texts("info") if "falling back" in text)
    assert "run 1 were lost" in notice


def test_creation_lines_tell_misses_from_hits(logged):
    graph = Graph("y = Mul(x, c)", x=normal(1237), c=np.float32(0.8125))
    with counting() as grown:
        log = logged("profile_create", lambda: [Session(graph).check() for _ in range(2)])
    miss, hit = log.kernels("create")
    assert (miss["operation"], hit["operation"]) == ("create:cache_miss", "create:cache_hit")
    assert grown["shader_compilations"] == 1
    assert (miss["operator"], miss["kernel"]) == ("Mul", "map")
    assert float(miss["time"]) > 0
    assert not log.kernels()


def test_dispatch_says_why_a_node_is_on_the_cpu(logged):
    log = logged("dispatch", lambda: run_mlp(allow_cpu=True, forceCpuNodeNames="relu"))
    (text,) = (text for text in log.texts("dispatch") if "CPU" in text)
    assert "'relu' (Relu)" in text
    assert "forceCpuNodeNames" in text


def test_dispatch_names_exact_guards_and_their_failures(logged):
    def work():
        graph = Graph("y = ReduceSum(x, axes)", x=normal(3, 4), axes=exactly([0], np.int64))
        session = Session(graph)
        for axis in (0, 1, 0):
            session.check(graph.feed() | {"axes": np.array([axis])})

    texts = logged("dispatch", work).texts("dispatch")
    assert sum("exact value" in text for text in texts) == 2
    (failure,) = (text for text in texts if "compiling again" in text)
    assert "f32[3,4] i64[1]" in failure
    assert "<= 0 failed" in failure


def test_dispatch_says_why_a_fusion_was_not_made(logged):
    graph = Graph(
        "[product] h = MatMul(x, w) [after] y = Relu(h)",
        outputs="h y",
        x=normal(16, 16),
        w=weights(16, 16, fan_in=16),
    )
    (text,) = logged("dispatch", lambda: Session(graph).check()).texts("dispatch")
    assert "'product'" in text
    assert "ends before" in text
    assert "'after'" in text


def test_errors_are_logged(logged):
    def work():
        graph = Graph("y = Add(a, b)", a=normal("m"), b=normal("n"))
        with pytest.raises(ORT_ERRORS) as error:
            open_session(graph).run(None, graph.feed(m=2, n=3))
        messages.append(str(error.value))

    messages = []
    (text,) = logged("error", work).texts("error")
    assert "Add" in text
    assert text in messages[0]


@pytest.mark.parametrize(
    ("verbose", "runs", "creations"),
    [
        ("", 0, False),
        ("0", 0, False),
        ("all,none", 0, False),
        ("1", 4, False),
        ("2", 4, True),
        ("profile", 4, True),
        ("all", 4, True),
        ("profile_exec,filter=^relu$", 2, False),
        ("filter=^sec.{1,3}$,profile_exec", 2, False),
        ("all,filter=Conv", 0, False),
    ],
)
def test_flags_and_filters(logged, verbose, runs, creations):
    log = logged(verbose, run_mlp)
    assert (len(log.kernels()), bool(log.kernels("create"))) == (runs, creations)
    assert bool(log.rows) == (verbose not in ("", "0", "all,none"))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("REPRISE_VERBOSE", "profle", "profile_exec"),
        ("REPRISE_VERBOSE", "all,filter=(", "not a regular expression"),
        ("REPRISE_ASYNC_VERBOSE", "yes", "0, 1"),
    ],
)
def test_a_bad_setting_fails_session_creation(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ORT_ERRORS, match=f"{name}.*{message}"):
        open_session(mlp())


def test_node_names_stay_text(logged):
    def work():
        Session(awkward_mlp()).check(rows=2)
        Session(awkward_mlp(), allow_cpu=True, forceCpuNodeNames=AWKWARD_NAMES[0])

    log = logged("all", work)
    assert [name for kernel in log.kernels() for name in kernel["nodes"]] == AWKWARD_NAMES
    assert any(AWKWARD_NAMES[0] in text for text in log.texts("dispatch"))
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in log.rows for cell in row)


def test_node_names_stay_out_of_shaders():
    shaders = []
    for graph in (mlp(), awkward_mlp()):
        session = Session(graph)
        session.check(rows=2)
        shaders.append([dispatch["shader"] for dispatch in session.dispatches])
    assert shaders[0] == shaders[1]
