"""`reprise` at a terminal: progress, Ctrl-C, and advice where there is no GPU."""

# ruff: noqa: F811
import contextlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import onnx.parser
import pytest

import onnxruntime_ep_reprise as reprise
from onnxruntime_ep_reprise import cli
from onnxruntime_ep_reprise.cli import missing_gpu
from test_cli import command, folder  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's terminals and /dev")

# One call to ONNX Runtime that does not return for days.
ENDLESS = """<ir_version: 9, opset_import: ["": 17]>
endless (float[4] x) => (float[4] y) <int64 trips = {1000000000000}, bool always = {1}> {
    y = Loop(trips, always, x) <body = g (int64 i, bool go, float[4] a) => (bool on, float[4] b) {
        on = Identity(go)
        b = Sin(a)
    }>
}"""


@contextlib.contextmanager
def at_a_terminal(line):
    """Gives the process, and a function that reads its standard error up to some text."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    Path("temporary").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-m", "onnxruntime_ep_reprise", *line.split()],
        env=os.environ | {"TMPDIR": str(Path("temporary").absolute())},
        stdout=subprocess.PIPE,
        stderr=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)

    def read(until=None):
        seen = b""
        with contextlib.suppress(OSError):  # The terminal closes with the process.
            while until is None or until not in seen:
                assert select.select([ours], [], [], 120)[0], seen
                seen += os.read(ours, 4096)
        assert until is None or until in seen
        return seen

    try:
        yield process, read
    finally:
        process.kill()
        process.communicate()
        os.close(ours)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("explain endless.onnx -o maxRunSeconds=0", b"running endless.onnx: 00:0"),
        ("profile endless.onnx -o maxRunSeconds=0 --html page.html", b"running endless.onnx: 00:0"),
        ("bench dense.onnx --runs 100000000", b"/100000000"),
    ],
)
def test_long_work_shows_progress_and_stops_on_ctrl_c(line, shown):
    onnx.save(onnx.parser.parse_model(ENDLESS), "endless.onnx")
    Path("page.html").write_text("older")
    with at_a_terminal(line) as (process, read):
        before = set(Path().iterdir())
        read(until=shown)
        assert line.startswith("bench") or list(Path("temporary").glob(".reprise-*"))
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in read()
        assert (process.wait(), process.stdout.read()) == (130, b"")
    assert not list(Path("temporary").glob(".reprise-*"))
    assert set(Path().iterdir()) == before
    assert Path("page.html").read_text() == "older"


def test_no_progress_goes_to_a_pipe(command, capfd):
    assert cli.main(["bench", "dense.onnx"]) == 0  # It takes two seconds.
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("rest", "status", "message"),
    [
        (">&-", 0, ""),
        (">/dev/null 2>&-", 0, ""),
        (">/dev/full", 2, "reprise: cannot print the report: No space left on device\n"),
        ("--save /proc/out.npz", 2, "reprise: cannot write in the folder /proc: "),
    ],
)
def test_output_that_has_nowhere_to_go(rest, status, message):
    line = f'"$0" -m onnxruntime_ep_reprise run dense.onnx {rest}'
    done = subprocess.run(["sh", "-c", line, sys.executable], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert done.stderr.startswith(message)
    assert "Traceback" not in done.stderr


def test_devices_gives_advice_unless_there_is_a_gpu(command):
    has_gpu = any(device["kind"] != "software" for device in reprise.devices())
    advice = command.json("devices")["advice"]
    assert bool(advice) != has_gpu
    assert all(sentence in command.text("devices") for sentence in advice)


@pytest.mark.parametrize(
    ("nodes", "allowed", "expected"),
    [
        ([], True, "--gpus all"),
        (["nvidiactl", "nvidia3"], True, "NVIDIA_DRIVER_CAPABILITIES"),
        (["dri/renderD128"], True, "install mesa-vulkan-drivers"),
        (["dri/renderD128"], False, "join its group"),
        (["dxg"], True, "WSL"),
    ],
)
def test_the_advice_follows_the_hardware(monkeypatch, nodes, allowed, expected):
    Path("dev/dri").mkdir(parents=True)
    for node in nodes:
        Path("dev", node).touch()
    monkeypatch.setattr(os, "access", lambda path, mode: allowed)  # Root may open anything.
    assert expected in missing_gpu.advice(Path("dev"))[-1]


def test_the_advice_names_a_missing_loader_and_a_variable_that_hides_drivers(monkeypatch):
    monkeypatch.setattr(missing_gpu, "_LOADER", "libabsent.so.1")
    monkeypatch.setenv("VK_DRIVER_FILES", "old.json")
    loader, variable, *_ = missing_gpu.advice(Path("dev"))
    assert "install libvulkan1" in loader
    assert variable == "VK_DRIVER_FILES hides every Vulkan driver but old.json: unset it."
