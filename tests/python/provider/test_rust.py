"""examples/rust loads the plugin through the crate `ort`."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import F32, mlp
from harness import Reference, assert_close
from tools import rust
from tools.process import ROOT


@pytest.mark.full
def test_the_example_matches_the_cpu(tmp_path):
    graph = mlp()
    onnx.save(graph.proto(), tmp_path / "model.onnx")
    feed = graph.feed(rows=1)
    project = shutil.copytree(ROOT / "examples/rust", tmp_path / "project")
    libraries = (os.environ["REPRISE_ORT_LIBRARY"], reprise.get_library_path())
    command = ["cargo", "run", "-q", "--", *libraries, tmp_path / "model.onnx"]
    printed = subprocess.check_output(
        [*command, *map(str, feed["x"][0])], cwd=project, env=rust.environment(), text=True
    )
    assert_close([np.array([json.loads(printed)], F32)], Reference(graph).run(feed))
