"""What is particular to Windows. `./dev test windows` runs it under Wine."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import dxc
import onnxruntime_ep_reprise as reprise
from graphs import mlp
from harness import ORT_ERRORS, Session, in_subprocess, open_session

LIBRARIES = Path(reprise.get_library_path()).parent
SCRIPTS = "модели 模型 نموذج 🙂"


def command(*words, **variables):
    """The launcher that pip made."""
    program = Path(sys.prefix, "Scripts", "reprise.exe")
    done = subprocess.run(
        [program, *words], env=os.environ | variables, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode("cp1252")


def is_loaded(name):
    return ctypes.windll.kernel32.GetModuleHandleW(name) != 0


def test_the_command_line_takes_paths_in_other_scripts(tmp_path):
    folder = tmp_path / SCRIPTS
    folder.mkdir()
    model, inputs, cache = folder / "сеть.onnx", folder / "输入.npz", folder / "кэш"
    graph = mlp()
    onnx.save(graph.proto(), model)
    np.savez(inputs, **graph.feed(rows=40))
    given = (model, "-i", inputs, "--device-only")
    variables = {"REPRISE_CACHE_DIR": str(cache), "REPRISE_SHADER_DIR": str(folder / "шейдеры")}

    explained = f"explainFile={folder / '说明.jsonl'}"
    ran = json.loads(command("run", *given, "-o", explained, "--compare", "--json", **variables))
    assert (ran["matches"], ran["model"]) == (True, str(model))
    assert (folder / "说明.jsonl").stat().st_size > 0
    assert list(cache.glob("pipelines-1-*.bin"))
    assert list(folder.glob("шейдеры/*.spv"))
    assert "matmul" in command("explain", *given)
    command("profile", *given, "--html", folder / "страница.html")
    assert "matmul" in (folder / "страница.html").read_text("utf-8")


def runs_from_a_copy():
    Session(mlp(), backend="webgpu").check(rows=2)


def test_the_library_may_lie_in_such_a_path(tmp_path):
    copy = shutil.copytree(LIBRARIES, tmp_path / SCRIPTS)
    in_subprocess(runs_from_a_copy, REPRISE_LIBRARY=str(copy / "onnxruntime_ep_reprise.dll"))


def reads_what_the_host_sets_through_windows():
    ctypes.windll.kernel32.SetEnvironmentVariableW("REPRISE_BACKEND", "webgpu")
    assert reprise.devices()[0]["runs_on"] == "webgpu"


def test_variables_come_from_windows_and_not_from_the_c_runtime():
    in_subprocess(reads_what_the_host_sets_through_windows)


def leaves_work_behind():
    session = Session(mlp())
    session.check(rows=2)

    def run_for_ever():
        while True:
            session.run(session.model.feed(rows=64))

    threading.Thread(target=run_for_ever, daemon=True).start()
    time.sleep(0.5)
    return session


@pytest.mark.parametrize("backend", ["vulkan", "webgpu", "opencl"])
def test_the_process_exits_cleanly_while_a_thread_runs(backend):
    log = {"REPRISE_VERBOSE": "profile_exec", "REPRISE_ASYNC_VERBOSE": "1"}
    done = in_subprocess(leaves_work_behind, REPRISE_BACKEND=backend, **log)
    assert ",exec," in done.stdout
    assert done.stdout.endswith("\n")


def test_the_library_stays_loaded_when_ort_lets_go_of_it():
    # Without the harness, whose own handle would keep it.
    code = (
        "import ctypes, sys, onnxruntime as ort\n"
        "ort.register_execution_provider_library('reprise', sys.argv[1])\n"
        "ort.unregister_execution_provider_library('reprise')\n"
        "sys.exit(not ctypes.windll.kernel32.GetModuleHandleW('onnxruntime_ep_reprise.dll'))"
    )
    environment = os.environ | {"REPRISE_BACKEND": "vulkan"}
    subprocess.run(
        [sys.executable, "-c", code, reprise.get_library_path()], env=environment, check=True
    )


def loads_a_compiler(has_dxc):
    Session(mlp(), backend="webgpu").check(rows=2)
    assert not is_loaded("d3dcompiler_47.dll")
    assert is_loaded("d3d12.dll") <= has_dxc


@pytest.mark.parametrize("has_dxc", [True, False])
def test_direct3d_never_gets_fxc(tmp_path, has_dxc):
    left_out = shutil.ignore_patterns(*([] if has_dxc else ["dxcompiler.dll"]))
    copy = shutil.copytree(LIBRARIES, tmp_path / "lib", ignore=left_out)
    in_subprocess(
        loads_a_compiler, has_dxc, REPRISE_LIBRARY=str(copy / "onnxruntime_ep_reprise.dll")
    )


def test_every_kernel_family_compiles_with_the_bundled_dxc():
    files = sorted(Path(os.environ["HLSL_FOLDER"]).glob("*.hlsl"))
    assert {"map", "matmul", "attention", "suppress"} <= {file.name.split(".")[0] for file in files}
    compiler = dxc.Compiler(LIBRARIES / "dxcompiler.dll")
    for file in files:
        container = compiler.compile(file.read_bytes())
        # Direct3D refuses a shader whose hash is zero, which is one that was not validated.
        assert container[:4] == b"DXBC" and any(container[4:20]), file.name
    with pytest.raises(ValueError, match="undeclared identifier"):
        compiler.compile(b"[numthreads(1, 1, 1)] void main() { wrong(); }")


def hidden_windows():
    find = ctypes.windll.user32.FindWindowW
    find.restype = ctypes.c_void_p
    return find("STATIC", "Reprise")


def presents(backend):
    session = Session(mlp(), backend=backend, enablePIXCapture=1)
    for _ in range(5):
        session.check(rows=3)
    assert not ctypes.windll.user32.IsWindowVisible(ctypes.c_void_p(hidden_windows()))
    assert hidden_windows()
    del session
    assert not hidden_windows()


@pytest.mark.parametrize("backend", ["auto", "webgpu", "vulkan"])
def test_pix_capture_presents_and_says_if_it_has_no_direct3d(backend):
    has_direct3d = any(device["api"] == "D3D12" for device in reprise.devices())
    log = in_subprocess(presents, backend).stderr.replace("\0", "")
    assert ("PIX will see nothing" in log) == (backend != "vulkan" and not has_direct3d)


def lacks(backend, advice):
    with pytest.raises(ORT_ERRORS, match=advice):
        open_session(mlp(), backend=backend)


def test_a_missing_dll_says_what_to_install(tmp_path):
    alone = shutil.copy(reprise.get_library_path(), tmp_path)
    in_subprocess(
        lacks, "webgpu", r"wgpu_native\.dll.*Install Reprise again", REPRISE_LIBRARY=alone
    )
