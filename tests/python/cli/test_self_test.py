"""`reprise check` with no model."""

import getpass
import json
import os
import re
import socket
import subprocess
import sys

import pytest

from onnxruntime_ep_reprise import cli
from onnxruntime_ep_reprise.cli import self_test
from onnxruntime_ep_reprise.cli.self_test import cases
from tools import spirv
from tools.process import ROOT


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaders")
    command = [sys.executable, "-m", "onnxruntime_ep_reprise", "check", "--json"]
    shaders = {"REPRISE_SHADER_DIR": str(folder)}
    done = subprocess.run(command, env=os.environ | shaders, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, folder


def test_it_runs_every_kernel_that_the_source_has(run):
    records = json.loads(run[0])["cases"]
    assert [record["problem"] for record in records] == [None] * len(records)
    source = "".join(file.read_text("utf-8") for file in (ROOT / "src/kernels").rglob("*.cpp"))
    kernels = {*re.findall(r'\.launch\("(\w+)"', source), "softmax", "normalize"}
    assert {name.split()[0] for record in records for name in record["kernels"]} == kernels


def test_the_report_names_no_user_machine_or_folder(run):
    assert not re.search(r"/(home|root|tmp|usr)|\\\\Users", run[0])
    assert not {getpass.getuser(), socket.gethostname()} & set(re.findall(r"[\w.-]+", run[0]))


def test_its_spirv_is_valid_and_a_damaged_module_is_not(run):
    if not (modules := sorted(run[1].glob("*.spv"))) or sys.platform != "linux":
        pytest.skip("needs the Vulkan backend, and conda-forge's validator")
    modules[0].write_bytes(modules[0].read_bytes()[:-4])
    (complaint,) = spirv.complaints(modules)
    assert modules[0].name in complaint


def with_cases(monkeypatch, capsys, chosen, *words):
    monkeypatch.setattr(self_test, "CASES", chosen)
    status = cli.main(["check", *words])
    return status, *capsys.readouterr()


def test_a_wrong_result_fails(monkeypatch, capsys):
    status, text, _ = with_cases(monkeypatch, capsys, cases.CASES[:1], "--tolerance", "1e-6")
    assert status == 1
    assert re.search(r"element-wise +f32 .* ok .*\nelement-wise +f16 .* FAILS", text)
    assert "1 of 2 cases FAIL" in text


class Crash(cases.Case):
    def build(self, half, reference=False):
        os._exit(11)


def test_a_crash_costs_one_case(monkeypatch, capsys):
    chosen = (Crash("crash", "", "", "", has_half_form=False), cases.CASES[2])
    status, text, _ = with_cases(monkeypatch, capsys, chosen)
    assert status == 1
    assert "crash, f32: the process ended with status 11" in text
    assert re.search(r"64-bit integers +f32 .* ok ", text)


def test_a_failure_keeps_the_users_folders_to_itself(monkeypatch, capsys, tmp_path):
    (tmp_path / "Ada Lovelace").touch()
    option = f"captureFrames={tmp_path / 'Ada Lovelace' / 'frames'}"
    status, text, _ = with_cases(monkeypatch, capsys, cases.CASES[2:3], "-o", option)
    assert status == 1
    assert "Lovelace" not in text
    hidden = self_test.without_folders(r"cannot open 'C:\Users\Ada Lovelace\a.dll', /home/ada/b.so")
    assert hidden == "cannot open 'a.dll', b.so"
    assert self_test.without_folders(r"no 'C:\Users\Sean O'Brien\lib\a.dll'") == "no 'a.dll'"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--dim", "n=3"], "need a model"),
        (["--save", "x.onnx"], "need a model"),
        (["-o", "fuson=0"], "The nearest is fusion"),
        (["-o", "backend=cuda"], "there is no backend 'cuda'"),
        (["--device", "99"], "deviceId 99 names no adapter"),
    ],
)
def test_bad_usage_is_no_finding(monkeypatch, capsys, words, message):
    status, text, error = with_cases(monkeypatch, capsys, cases.CASES, *words)
    assert (status, text) == (2, "")
    assert message in error
