"""Where a page's blocks run: a copy of the checkout, with the files that the pages name."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

from graphs import Graph, integers, normal, weights
from tools.process import ROOT, prepend

_LEFT_OUT = shutil.ignore_patterns(".?*", "__pycache__", "node_modules")

# What a Python block may take for granted. One that imports Reprise itself gets only the first.
NAMES = """
import numpy as np
x = np.random.default_rng(0).standard_normal((3, 8), np.float32)
inputs = {"x": x}
"""
SESSION = """
import onnxruntime as ort
import onnxruntime_ep_reprise as reprise
reprise.register()
session = ort.InferenceSession("model.onnx", providers=[reprise.get_ep_name()])
"""
# ONNX Runtime answers a provider's error by going on without it.
CHECKS = """
if "session" in globals():
    assert "RepriseExecutionProvider" in session.get_providers(), session.get_providers()
if "y" in globals():
    np.testing.assert_allclose(y, np.tanh(x @ np.load("w.npy")), rtol=1e-4, atol=1e-5)
"""


def _script(path, *words):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, *map(str, words)])} "$@"\n')
    path.chmod(0o755)


def _write_samples(folder):
    """Small stand-ins, with the real models' inputs."""
    random = np.random.default_rng(0)
    dense = Graph("h = MatMul(x, w) y = Tanh(h)", x=normal("n", 8), w=weights(8, 4, fan_in=8))
    onnx.save(proto := dense.proto(), folder / "model.onnx")
    np.save(folder / "w.npy", onnx.numpy_helper.to_array(proto.graph.initializer[0]))
    resnet = Graph(
        "h = Conv(pixels, w) y = GlobalAveragePool(h)",
        pixels=normal("n", 3, 16, 16),
        w=weights(4, 3, 3, 3, fan_in=27),
    )
    onnx.save(resnet.proto(), folder / "resnet.onnx")
    np.save(folder / "picture.npy", random.standard_normal((1, 3, 16, 16), np.float32))
    minilm = Graph(
        "e = Gather(table, input_ids) a = MatMul(e, w) b = Softmax(a) c = MatMul(b, w) "
        "d = LogSoftmax(c) y = MatMul(d, w)",
        input_ids=integers(0, 100, "batch_size", "sequence_length"),
        table=weights(100, 32, fan_in=1),
        w=weights(32, 32, fan_in=32),
    )
    onnx.save(minilm.proto(), folder / "minilm.onnx")
    np.savez(folder / "inputs.npz", input_ids=random.integers(0, 100, (2, 9)))
    (folder / "serve.py").write_text(
        NAMES + SESSION + "for _ in range(300): session.run(None, inputs)"
    )


class Workshop:
    def __init__(self, folder):
        self.folder = folder
        for part in ("bench", "docs", "examples", "tests", "tools"):
            shutil.copytree(ROOT / part, folder / part, ignore=_LEFT_OUT)
        for name in (".cache", "CMakeLists.txt", "LICENSE", "README.md", "pyproject.toml"):
            (folder / name).symlink_to(ROOT / name)
        # As if it were installed, whatever a block does to PYTHONPATH.
        (folder / "onnxruntime_ep_reprise").symlink_to(ROOT / "python/onnxruntime_ep_reprise")
        (folder / "build").mkdir()
        (folder / "build/release").symlink_to(Path(os.environ["REPRISE_LIBRARY"]).parents[1])
        _script(folder / "dev", Path(__file__).with_name("dev_without_building.py"))
        _script(folder / "bin/reprise", "-m", "onnxruntime_ep_reprise")
        _write_samples(folder)

        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        self.env = prepend(env, "PATH", folder / "bin", Path(sys.executable).parent)
        self.env["REPRISE_CACHE_DIR"] = str(folder / "tuning")

    def run(self, language, text, **variables):
        """Returns the standard output."""
        start = {"python": [sys.executable], "sh": ["bash", "-euo", "pipefail"]}[language]
        done = subprocess.run(
            [*start, "-c", text],
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{text}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done.stdout
