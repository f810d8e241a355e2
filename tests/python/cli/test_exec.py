"""`reprise exec`, against `python` itself; and how the default reaches child processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import onnxruntime_ep_reprise as reprise
from graphs import mlp
from harness import PROVIDER, loadable
from onnxruntime_ep_reprise import cli

PYTHON = [sys.executable]
EXEC = [*PYTHON, "-m", "onnxruntime_ep_reprise", "exec"]
# How Windows starts the program.
WAITING = [
    *PYTHON,
    "-c",
    "import sys; from onnxruntime_ep_reprise._default import launch; "
    "sys.exit(launch.wait_for(sys.argv[1:]))",
]

LOOKS_AROUND = """
import sys
print(sys.argv, __name__, __file__, sys.path, sorted(sys.modules), sorted(globals()), input())
if "raise" in sys.argv:
    raise KeyError("on purpose")
sys.exit(7)
"""
OPENS = """
from onnxruntime import InferenceSession
def provider():
    return InferenceSession("model.onnx", providers=["CPUExecutionProvider"]).get_providers()[0]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/look.py").write_text(LOOKS_AROUND)
    (tmp_path / "opens.py").write_text(OPENS)
    (tmp_path / "model.onnx").write_bytes(loadable(mlp()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(reprise.__file__).parents[1]))


def outcome(*command, stdin="a line\n", **variables):
    done = subprocess.run(
        command, input=stdin, env=os.environ | variables, capture_output=True, text=True
    )
    return done.returncode, done.stdout, done.stderr


def run_program(text, start=EXEC, **variables):
    Path("program.py").write_text(text)
    status, out, err = outcome(*start, "program.py", **variables)
    assert status == 0, err
    return out.split(), err


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["app/look.py", "--json", "--help", "--", "-m", "two words", ""], 7),
        (["app/look.py", "raise"], 1),
        (["-m", "app.look", "-h"], 7),
        (["missing.py"], 2),
    ],
    ids=str,
)
def test_a_program_cannot_tell_exec_from_python(words, status):
    """Its modules are the same too, so neither ORT nor a driver was loaded."""
    expected = outcome(*PYTHON, *words)
    assert expected[0] == status
    assert outcome(*EXEC, *words) == outcome(*WAITING, *words) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
@pytest.mark.parametrize("start", [EXEC, WAITING], ids=["exec", "waiting"])
def test_ctrl_c_is_the_programs_to_handle(start):
    Path("waits.py").write_text(
        "import time\ntry:\n time.sleep(0.2); print(flush=True); time.sleep(60)\n"
        "except KeyboardInterrupt:\n time.sleep(0.3); raise SystemExit(5)"
    )
    with subprocess.Popen(
        [*start, "waits.py"],
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == 5


@pytest.mark.parametrize("words", [[], ["-m"], ["-I", "app/look.py"], ["--json", "app/look.py"]])
def test_bad_usage(words, capsys):
    assert cli.main(["exec", *words]) == 2
    assert "--help`" in capsys.readouterr().err


@pytest.mark.parametrize("start", [["echo.py"], ["-m", "echo"]])
def test_a_caller_of_main_gets_the_programs_status(start, capfd):
    Path("echo.py").write_text("import sys; print(*sys.argv[1:]); sys.exit(3)")
    with pytest.raises(SystemExit, match="3"):
        cli.main(["exec", *start, "--json", "--", "-h"])
    assert capfd.readouterr().out.split() == ["--json", "--", "-h"]


@pytest.mark.parametrize("text", ["mark = 'mine'", "import no_such_module"])
def test_the_users_sitecustomize_still_runs(text):
    Path("app/sitecustomize.py").write_text(f"print('started')\n{text}")
    path = os.pathsep.join([os.environ["PYTHONPATH"], "app"])
    program = "import sys; print(getattr(sys.modules.get('sitecustomize'), 'mark', None))"
    out, err = run_program(program, PYTHON, PYTHONPATH=path)
    # `reprise` is a Python program too, and runs it first.
    assert run_program(program, PYTHONPATH=path) == (["started", *out], err * 2)


FAMILY = """
import multiprocessing, subprocess, sys
from opens import provider
if __name__ == "__main__":
    {start}
    print(provider(), flush=True)
    subprocess.run([sys.executable, "-c", "import opens; print(opens.provider())"], check=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(provider))
"""


@pytest.mark.parametrize("start", [EXEC, PYTHON], ids=["exec", "register"])
def test_children_get_reprise_and_do_not_repeat_the_notice(start):
    register = "import onnxruntime_ep_reprise as reprise; reprise.register(default=True)"
    out, err = run_program(FAMILY.format(start="" if start is EXEC else register), start)
    assert out == [PROVIDER] * 3
    assert err.count("run on Reprise first") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")
def test_no_driver_is_loaded_before_a_session_so_forked_workers_get_reprise():
    out, _ = run_program(
        "import multiprocessing, os, opens\n"
        "print(os.environ['REPRISE_LIBRARY'] in open('/proc/self/maps').read(), flush=True)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    print(pool.apply(opens.provider))",
        REPRISE_LIBRARY=os.path.realpath(reprise.get_library_path()),
    )
    assert out == ["False", PROVIDER]


def test_a_python_without_the_package_gets_reprise():
    program = (
        "import sys\n"
        f"sys.path.remove({os.environ['PYTHONPATH']!r})\n"
        "import opens; print(opens.provider())"
    )
    assert run_program(program)[0] == [PROVIDER]


@pytest.mark.skipif(sys.platform != "linux", reason="hides the drivers of Linux")
@pytest.mark.parametrize(
    ("missing", "reason"),
    [(["VK_DRIVER_FILES", "OCL_ICD_VENDORS"], "install"), (["REPRISE_LIBRARY"], "not a file")],
)
def test_without_a_driver_or_the_library_the_program_runs_on_the_cpu(missing, reason, tmp_path):
    hidden = dict.fromkeys(missing, str(tmp_path / "none.json"))
    out, err = run_program("import opens; print(opens.provider())", **hidden, VK_INSTANCE_LAYERS="")
    assert out == ["CPUExecutionProvider"]
    (warning,) = [line for line in err.splitlines() if line.startswith("reprise: ")]
    assert "model.onnx is left to the CPU" in warning
    assert reason in warning.lower()


def test_a_command_under_exec_compares_with_the_cpu():
    words = ["-m", "onnxruntime_ep_reprise", "run", "model.onnx", "--compare", "--json"]
    status, out, err = outcome(*EXEC, *words)
    assert status == 0, err
    assert json.loads(out)
    assert "run on Reprise first" not in err
