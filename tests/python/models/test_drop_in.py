"""Libraries that choose their own providers, under `reprise exec` and under plain `python`."""

import json
import os
import subprocess
import sys
import wave

import numpy as np
import pytest

from samples import download
from test_language_models import write_good_morning
from test_piper import VOICE, VOICES
from tools import venv

pytestmark = pytest.mark.full

# As a sitecustomize, so that the programs need not know of Reprise.
COUNTS = """
import atexit, pathlib, onnxruntime_ep_reprise as reprise
atexit.register(lambda: pathlib.Path("dispatches").write_text(str(reprise.stats()["dispatches"])))
"""
READS = """
import json
from rapidocr import RapidOCR
found = RapidOCR()("sign.png")
print(json.dumps([found.txts, found.boxes.tolist(), found.scores]))
"""
EXPORTS = """
from optimum.exporters.onnx import main_export
task = "automatic-speech-recognition-with-past"
main_export("openai/whisper-tiny", "whisper", task=task, do_validation=False)
"""
LISTENS = """
import onnx_asr
model = onnx_asr.load_model("whisper", "whisper")
print(model.recognize("speech.wav", channel=0, language="en"))
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(COUNTS)
    aside = venv.require_aside("hosts", "bench"), venv.require_aside("drop-in")
    path = os.pathsep.join(map(str, [tmp_path / "site", *aside, *sys.path]))

    def run(*words):
        env = os.environ | {"PYTHONPATH": path, "HF_HUB_DISABLE_TELEMETRY": "1"}
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done, int((tmp_path / "dispatches").read_text())

    return run


def on_cpu(python, *words):
    done, dispatches = python(*words)
    assert dispatches == 0
    return done.stdout


def on_reprise(python, *words):
    done, dispatches = python("-m", "onnxruntime_ep_reprise", "exec", *words)
    assert dispatches > 100
    assert done.stderr.count("run on Reprise first") == 1
    assert "left to the CPU" not in done.stderr
    return done.stdout


def test_pipers_own_command(python, tmp_path):
    download(VOICES, f"{VOICE}.json")
    words = ["-m", "piper", "-m", download(VOICES, VOICE), "-f", "speech.wav"]
    words += ["--noise-scale", "0", "--noise-w-scale", "0", "--", "Yes."]
    sounds = []
    for run in on_cpu, on_reprise:
        run(python, *words)
        with wave.open(str(tmp_path / "speech.wav")) as file:
            sounds.append(np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15)
    theirs, ours = sounds
    assert ours.shape == theirs.shape
    # The bound of test_piper.py, which gives the reason.
    assert np.linalg.norm(ours - theirs) <= 1e-3 * np.linalg.norm(theirs) > 0


def test_rapidocr(python, tmp_path):
    from PIL import Image, ImageDraw

    lines = ["The ferry leaves at noon", "Platform 42"]
    sign = Image.new("RGB", (640, 480), "white")
    ImageDraw.Draw(sign).multiline_text(
        (40, 120), "\n".join(lines), "black", font_size=44, spacing=60
    )
    sign.save(tmp_path / "sign.png")
    (tmp_path / "reads.py").write_text(READS)
    theirs, ours = (json.loads(run(python, "reads.py")) for run in (on_cpu, on_reprise))
    assert ours[0] == theirs[0] == lines
    assert ours[1] == theirs[1]
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-4)


def test_onnx_asr(python, tmp_path):
    write_good_morning(tmp_path / "speech.wav")
    python("-c", EXPORTS)
    (tmp_path / "listens.py").write_text(LISTENS)
    theirs, ours = (run(python, "listens.py") for run in (on_cpu, on_reprise))
    assert ours == theirs
    assert "good morning" in ours.lower()
