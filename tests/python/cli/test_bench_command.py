"""`reprise bench` over ranges of sizes, from several threads, and beside other providers."""

# ruff: noqa: F811
import itertools
import subprocess
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, normal
from onnxruntime_ep_reprise.cli import model
from onnxruntime_ep_reprise.cli.benchmark import timing
from onnxruntime_ep_reprise.cli.report import UsageError
from test_cli import command, folder  # noqa: F401

MICROSOFT = "WebGpuExecutionProvider"


@pytest.fixture
def intercept(monkeypatch):
    """Passes the outputs of each of the device's runs through a function of them."""

    def install(function):
        real = model.DeviceSession.timed_run

        def run(self, feeds):
            outputs, elapsed = real(self, feeds)
            return function(outputs) or outputs, elapsed

        monkeypatch.setattr(model.DeviceSession, "timed_run", run)

    return install


@pytest.mark.parametrize(
    ("flag", "rows"),
    [
        ("--dim batch=5", [5]),
        ("--dim batch=7,2,7", [7, 2]),
        ("--dim batch=0..6", [0, 1, 2, 4, 6]),
        ("--dim batch=1,10..20:4", [1, 10, 14, 18, 20]),
        ("--shape x=3..12x8", [3, 6, 12]),
    ],
)
def test_each_size_of_a_range_is_run(command, intercept, flag, rows):
    seen = []
    intercept(lambda outputs: seen.append(len(outputs["y"])))
    data = command.json(f"bench dense.onnx {flag} --runs 2 --warmup 1")
    assert seen == [each for each in rows for _ in range(4)]
    assert [size["inputs"][0]["shape"] for size in data["sizes"]] == [[n, 8] for n in rows]
    assert data["times"] == data["sizes"][0]["times"]


def test_ranges_combine_and_one_wrong_size_fails_the_check(command, intercept):
    onnx.save(Graph("y = Neg(x)", x=normal("a", "b")).proto(), "m.onnx")
    intercept(lambda outputs: {"y": outputs["y"] + (outputs["y"].shape == (2, 3))})
    text = command.text("bench m.onnx -d a=1,2 -d b=3,4 --runs 1 --compare", status=1)
    rows = [line.split() for line in text.splitlines() if " reprise " in line]
    assert [(*row[:2], row[-1]) for row in rows] == [
        ("a=1", "b=3", "matches"),
        ("a=1", "b=4", "matches"),
        ("a=2", "b=3", "DIFFERS"),
        ("a=2", "b=4", "matches"),
    ]


def test_threads_run_at_once_and_each_is_checked(command, intercept):
    calls, meeting = Counter(), threading.Barrier(3, timeout=60)

    def meet(outputs):
        calls[threading.get_ident()] += 1
        if calls.total() > 1:
            meeting.wait()
        return {"y": outputs["y"] + (threading.current_thread() is not threading.main_thread())}

    intercept(meet)
    data = command.json("bench dense.onnx --threads 3 --runs 6 --warmup 1 --compare", status=1)
    assert sorted(calls.values()) == [3, 3, 4]
    assert (data["threads"], data["times"]["reprise"]["runs"], data["matches"]) == (3, 6, False)
    assert data["per_run"]["dispatches"] == 1


def test_a_failure_in_one_thread_stops_the_others(command, intercept):
    def fail(outputs):
        if threading.current_thread() is not threading.main_thread():
            raise UsageError("lost")

    intercept(fail)
    line = "bench dense.onnx -d batch=1,2 --threads 2 --warmup 0 --runs 100000000"
    assert command.error(line) == "reprise: at batch=1, lost"


def test_the_figures_by_a_clock_that_the_test_keeps(command, monkeypatch):
    """Runs take 1, 2, ... 101 ms. A pause lowers the throughput, and is no part of a latency."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    durations = itertools.chain([500], range(1, 1000))

    def run(self, feeds):
        clock.sleep((ms := next(durations)) / 1e3)
        return {}, ms

    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(model.DeviceSession, "timed_run", run)
    times = command.json("bench dense.onnx --warmup 0 --pause 49 --seconds 10.05")["times"]
    del times["reprise"]["load_ms"]
    expected = {"min": 1, "median": 51, "p90": 91, "p95": 96, "p99": 100, "max": 101, "mean": 51}
    expected = {f"{name}_ms": ms for name, ms in (expected | {"first_run": 500}).items()}
    assert times["reprise"] == pytest.approx(expected | {"runs": 101, "runs_per_second": 10})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-d batch=8..1", "not a rising range"),
        ("-d batch=1..", "not a rising range"),
        ("-d batch=1..8:0", "1 or more"),
        ("-d batch=1..1000000000000:1", "more than 256 sizes"),
        ("--shape x=1..20:1x1..20:1", "400 combinations"),
        ("--threads 257", "at most 256"),
        ("--threads 4 --runs 3", "as many --runs"),
        ("--pause nan", "from 0 to 60000"),
        ("--runs 1 --seconds 1", "not allowed with"),
        ("--providers nothing", "installed: webgpu, cpu"),
        ("--providers missing.so", "neither a plugin's library"),
        ("--providers webgpu --provider-option cuda:a=1", "one of --providers"),
    ],
)
def test_bad_usage(command, flags, cause):
    assert cause in command.error(f"bench dense.onnx {flags}")


def test_microsofts_plugin_is_found_timed_and_checked(command):
    flags = "--providers all --provider-option webgpu:forceCpuNodeNames=rectify"
    data = command.json(f"bench dense.onnx -d batch=1,3 --runs 2 {flags}")
    assert len(data["sizes"]) == 2
    for size in data["sizes"]:
        (row,) = size["providers"]
        assert (row["provider"], row["cpu_nodes"]) == (MICROSOFT, {"Relu": 1})
        assert row["times"]["runs"] == 2
        assert row["comparison"][0]["relative_error"] < 1e-5


def test_a_provider_that_takes_no_node_gets_no_figures(command):
    onnx.save(Graph("[n] y = Neg(x)", x=normal(4)).proto(), "m.onnx")
    flags = "--providers WebGPU --provider-option webgpu:forceCpuNodeNames=n"
    row = command.text(f"bench m.onnx --runs 1 {flags}", status=1).splitlines()[-1]
    assert row.split()[:11] == [MICROSOFT, *["-"] * 10]
    assert "takes no node" in row


@pytest.mark.full
def test_plugins_that_are_wrong_or_broken_leave_the_others_figures(command):
    """Reprise's own library stands in for another plugin, and rounds more than is allowed."""
    onnx.save(Graph("y = MatMul(x, w)", x=normal(64, 64), w=normal(64, 64)).proto(), "m.onnx")
    Path("broken.so").write_text("no library")
    library = reprise.get_library_path()
    options = (
        f"--provider-option {library}:precision=f16 --provider-option {library}:backend=vulkan"
    )
    line = f"bench m.onnx --runs 1 --providers broken.so,{library},webgpu {options}"
    broken, rounded, good = command.json(line, status=1)["providers"]
    assert (broken["times"], broken["problem"][:11]) == (None, "cannot load")
    assert (rounded["provider"], rounded["matches"]) == (reprise.get_ep_name(), False)
    assert good["matches"]


@pytest.mark.full
def test_a_plugin_that_crashes_costs_its_own_row(command):
    Path("crash.c").write_text(
        "int CreateEpFactories() { __builtin_trap(); } int ReleaseEpFactory;"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "crash.c", "-o", "crash.so"], check=True)
    data = command.json("bench dense.onnx -d batch=1,2 --runs 1 --providers crash.so", status=1)
    for size in data["sizes"]:
        assert size["matches"]
        assert size["providers"][0]["problem"].startswith("its process ended with -")


@pytest.mark.full
def test_device_only_holds_for_other_providers_too(command):
    flags = "--providers webgpu --provider-option webgpu:forceCpuNodeNames=rectify --device-only"
    (row,) = command.json(f"bench dense.onnx --runs 1 {flags}", status=1)["providers"]
    assert (row["times"], "--device-only forbids" in row["problem"]) == (None, True)
