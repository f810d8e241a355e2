"""The library does not end or harm its host, whatever the host does. Each test has a process."""

import os
import signal
import sys
import threading
import time

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import F32, Graph, mlp, normal, weights
from harness import ORT_ERRORS, Session, in_subprocess, open_session
from tools import adapter, drivers

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
# Vulkan's validation layer writes a line of its own to standard output.
NO_LAYER = {"VK_INSTANCE_LAYERS": ""}


def forks_after_registering():
    def adding(first):
        w = first + np.arange(1000, dtype=F32)
        return open_session(Graph("y = Add(x, w)", x=normal("n"), w=w)), w

    reprise.register()
    feed = {"x": np.zeros(1000, F32)}
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        right = False
        try:
            signal.alarm(120)
            os.close(writer)
            os.read(reader, 1)
            session, w = adding(7)
            right = np.array_equal(session.run(None, feed)[0], w)
        finally:
            os._exit(0 if right else 1)
    session, w = adding(1000)
    np.testing.assert_array_equal(session.run(None, feed)[0], w)
    os.close(writer)
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(session.run(None, feed)[0], w)


@only_on_linux
def test_a_child_forked_after_registering_has_memory_of_its_own():
    in_subprocess(forks_after_registering)


def exits_while_compiling():
    graph = Graph(
        " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(60)),
        x0=normal("n", 10),
        **{f"w{i}": weights(10 + i, 11 + i, fan_in=10 + i) for i in range(60)},
    )
    session = open_session(graph)
    threading.Thread(target=session.run, args=(None, graph.feed(n=33)), daemon=True).start()
    while reprise.stats()["shader_compilations"] < 3:
        time.sleep(0.01)


@pytest.mark.full
def test_the_process_can_exit_during_a_compilation(tmp_path):
    cold = {"MESA_SHADER_CACHE_DISABLE": "true", "POCL_CACHE_DIR": str(tmp_path)}
    assert in_subprocess(exits_while_compiling, **cold, **NO_LAYER).stdout == "returned\n"


def frees_a_session_after_unregistering():
    session = Session(mlp())
    session.check(rows=2)
    ort.unregister_execution_provider_library(reprise.get_ep_name())
    del session
    Session(mlp()).check(rows=2)


def test_a_session_can_be_freed_after_unregistering():
    spoilt = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    in_subprocess(frees_a_session_after_unregistering, **spoilt)


def logs_to_a_pipe_without_a_reader():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    output, (reader, writer) = os.dup(1), os.pipe()
    os.dup2(writer, 1)
    os.close(reader)
    Session(mlp()).check(rows=2)
    os.dup2(output, 1)


@only_on_linux
@pytest.mark.parametrize("asynchronous", ["0", "1"])
def test_the_log_raises_no_sigpipe(asynchronous):
    log = {"REPRISE_VERBOSE": "profile_exec", "REPRISE_ASYNC_VERBOSE": asynchronous}
    in_subprocess(logs_to_a_pipe_without_a_reader, **log, **NO_LAYER)


def uses_opencl_after_lavapipe():
    Session(mlp(), backend="vulkan").check(rows=2)
    with pytest.raises(ORT_ERRORS, match=r"other version of LLVM.*REPRISE_BACKEND=opencl"):
        open_session(mlp(), backend="opencl")
    Session(mlp(), backend="vulkan").check(rows=3)


@only_on_linux
def test_a_driver_whose_llvm_clashes_with_an_earlier_one_is_refused():
    lavapipe = {
        "VK_DRIVER_FILES": str(adapter.lavapipe_manifest()),
        "LD_LIBRARY_PATH": str(adapter.SOFTWARE_DRIVER / "lib"),
        "VK_INSTANCE_LAYERS": "",
        "REPRISE_BACKEND": "vulkan",
    }
    in_subprocess(uses_opencl_after_lavapipe, **lavapipe | drivers.newer_pocl_variables(lavapipe))
