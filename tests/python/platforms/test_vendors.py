"""The kernels of real models, through Mesa's compilers for GPUs that are not here."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import vendor_models
from tools import spirv
from tools.vendors import GPUS

# What each compiler calls the registers that it put in memory.
SPILLS = {"Spilled VGPRs", "Spills", "STP Count"}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {name: vendor_models.path_of(name, folder) for name in vendor_models.NAMES}


def python_on(gpu, scratch, *arguments, **variables):
    environment = os.environ | GPUS[gpu].environment(scratch) | variables
    environment["PYTHONPATH"] += os.pathsep + str(Path(__file__).parents[1])
    environment.pop("LD_LIBRARY_PATH", None)  # lavapipe's has other versions of the same libraries.
    environment.pop("REPRISE_BACKEND", None)
    command = [*GPUS[gpu].python(), *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def spills(gpu, scratch, name, path, *options):
    """For each kernel of the model. Only the Vulkan backend can ask the driver."""
    folder = scratch / "shaders"
    program = (vendor_models.__file__, name, path, "backend=vulkan", *options)
    python_on(
        gpu, scratch, *program, REPRISE_SHADER_DIR=str(folder), REPRISE_CACHE_DIR=str(scratch)
    )
    assert spirv.complaints(sorted(folder.glob("*.spv"))) == []
    found = {}
    for module in folder.glob("*.spv"):
        lines = module.with_suffix(".txt").read_text().splitlines()
        statistics = dict(line.rsplit(": ", 1) for line in lines)
        (key,) = SPILLS & statistics.keys()
        found[module.stem] = int(statistics[key])
    assert any(kernel.startswith("matmul") for kernel in found)
    return {kernel: count for kernel, count in found.items() if count}


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("name", vendor_models.NAMES)
def test_no_kernel_spills(gpu, name, models, tmp_path):
    assert spills(gpu, tmp_path, name, models[name]) == {}


@pytest.mark.parametrize("name", ["minilm", "resnet", "mobilenet"])
def test_no_kernel_spills_on_amds_matrix_units(name, models, tmp_path):
    assert spills("RDNA 3", tmp_path, name, models[name], "precision=f16") == {}
    assert list(tmp_path.glob("shaders/matmul.*-m*.spv"))


@pytest.mark.parametrize("gpu", GPUS)
def test_the_kernels_for_an_h200_would_spill(gpu, models, tmp_path):
    assert spills(gpu, tmp_path, "gemma-2b", models["gemma-2b"], "tuning=gpu")


@pytest.mark.parametrize(
    ("gpu", "backend", "matrix"),
    [
        ("RDNA 3", "vulkan", [16, 16, 16]),
        ("Vega", "vulkan", None),
        ("Apple M1", "webgpu", None),
        ("Adreno 740", "webgpu", None),
    ],
)
def test_what_auto_chooses(gpu, backend, matrix, tmp_path):
    listed = python_on(gpu, tmp_path, "-m", "onnxruntime_ep_reprise", "devices", "--json")
    (device,) = json.loads(listed)["devices"]
    assert (device["runs_on"], device["matrix"]) == (backend, matrix)
