"""The last commit as a user gets it: the wheel, and the CMake package. `./dev test install`."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from email.parser import Parser

import onnx
import pytest

import onnxruntime_ep_reprise as reprise
import ort_release
from graphs import Graph, normal, weights
from tools import packages
from tools.process import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")

NEWEST_PYTHON = "3.14"
PACKAGE = "onnxruntime_ep_reprise"
# Those that need no other driver than Vulkan's.
BACKENDS = {each["name"] for each in reprise.backends()} - {"opencl"}


def run(*command, cwd=None, **variables):
    """With nothing of the checkout in reach."""
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "REPRISE_LIBRARY")}
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def auditwheel(*arguments):
    """Without the software driver's folder, which has other copies of some libraries."""
    return run(sys.executable, "-m", "auditwheel", *arguments, LD_LIBRARY_PATH="")


@pytest.fixture(scope="module")
def source():
    """Always in one place, so that ccache knows its files again."""
    folder = ROOT / "build" / "install"
    shutil.rmtree(folder, ignore_errors=True)
    run("git", "clone", ROOT, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    """Made as `pip install` makes it, by the system's compiler."""
    flags = ("--no-deps", "--wheel-dir=dist", "--config-settings=build-dir=build")
    run(sys.executable, "-m", "pip", "wheel", *flags, ".", cwd=source)
    (plain,) = (source / "dist").iterdir()
    auditwheel("repair", "--wheel-dir", source / "dist", plain)
    (path,) = set((source / "dist").iterdir()) - {plain}
    return path


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder / PACKAGE


@pytest.fixture
def model(tmp_path):
    graph = Graph("h = MatMul(x, w) y = Tanh(h)", x=normal("n", 24), w=weights(24, 8, fan_in=24))
    onnx.save(graph.proto(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_the_wheel_is_small_typed_and_for_every_python(wheel, unpacked):
    assert wheel.stat().st_size < 25e6
    assert "-py3-none-" in wheel.name
    assert (unpacked / "py.typed").is_file()
    (path,) = unpacked.parent.glob("*.dist-info/METADATA")
    metadata = Parser().parsestr(path.read_text("utf-8"))
    assert (metadata["Requires-Python"], metadata["License-Expression"]) == (">=3.11", "MIT")
    assert (path.parent / "licenses" / "LICENSE").is_file()


def test_every_library_is_stripped(unpacked):
    libraries = list(unpacked.glob("lib/*.so*"))
    assert len(libraries) >= 2
    for library in libraries:
        sections = run("readelf", "--sections", "--wide", library)
        assert not re.search(r"\.symtab|\.debug_(?!gdb_scripts)", sections), library.name


def test_only_the_entry_points_are_exported(unpacked):
    declared = re.findall(r" (Reprise\w+)\(", (unpacked / "include/reprise/reprise.h").read_text())
    listing = run("nm", "-D", "--defined-only", unpacked / f"lib/lib{PACKAGE}.so")
    exported = {line.split()[-1] for line in listing.splitlines()}
    assert exported == {"CreateEpFactories", "ReleaseEpFactory", *declared}


def test_auditwheel_finds_it_fit_for_manylinux(wheel, unpacked):
    report = json.loads(auditwheel("show", "--json", wheel))
    assert report["overall_tag"].startswith("manylinux_")
    assert not report["external_libs"]
    assert not list(unpacked.parent.glob("*.libs/*")), "it took libraries from this machine"


def test_what_it_bundles_has_its_licence(unpacked):
    texts = {path.name: path.read_text("utf-8") for path in (unpacked / "licenses").iterdir()}
    notice = texts.pop("NOTICE.txt")
    for_other_builds = {"dxc.txt", "llvm-libc++.txt", "mingw-w64.txt", "zig.txt"}
    assert set(re.findall(r"[\w.+-]+\.(?:txt|yml)", notice)) - for_other_builds == texts.keys()
    for library in unpacked.glob("lib/*.so*"):
        assert any(map(library.match, [f"lib{PACKAGE}.so", *re.findall(r"\(lib/(.+?)\)", notice)]))
    # Rust keeps the paths of its sources, for the messages of panics.
    binary = (unpacked / "lib/libwgpu_native.so").read_bytes().decode("latin-1")
    crates = set(re.findall(r"(?:crates\.io-\w+|/rust/deps)/([\w-]+?)-\d+\.", binary))
    listed = re.findall(r"package_name: (\S+)", texts["wgpu-native-crates.yml"])
    assert "naga" in crates
    assert not crates - {*listed, *re.findall(r"[\w-]+", notice)}


@pytest.mark.parametrize("newest", [False, True], ids=["this Python", "the newest"])
def test_a_clean_environment_runs_a_model(wheel, model, tmp_path, newest):
    python = sys.executable
    if newest:
        prefix = ROOT / ".cache" / f"python-{NEWEST_PYTHON}"
        packages.install_environment([f"python {NEWEST_PYTHON}.*", "python-gil"], prefix)
        python = prefix / "bin" / "python"
    run(python, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    run(programs / "pip", "install", "--no-compile", wheel)
    line = ("bench", model.name, "--device-only", "--backends", "all", "--runs", "2", "--json")
    rows = json.loads(run(programs / "reprise", *line, cwd=tmp_path))["backends"]
    assert {row["device"]["backend"] for row in rows if row["matches"]} >= BACKENDS
    run(programs / "reprise", "profile", model.name, "--html", "page.html", cwd=tmp_path)
    assert "<script" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("origin", ["cmake --install", "the wheel"])
def test_a_separate_project_finds_the_package(source, unpacked, model, tmp_path, origin):
    prefix = unpacked
    if origin != "the wheel":
        run("cmake", "--install", source / "build", "--prefix", tmp_path / "first", "--strip")
        prefix = (tmp_path / "first").rename(tmp_path / "moved here")
    project = shutil.copytree(source / "examples/cmake_project", tmp_path / "project")
    paths = f"-DCMAKE_PREFIX_PATH={prefix};{ort_release.lay_out(tmp_path / 'ort')}"
    run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", paths)
    run("cmake", "--build", project / "build")

    assert json.loads(run(project / "build/devices"))["devices"]
    runs, *alive = run(project / "build/named_graphs", model).splitlines()
    assert int(runs.split()[-1]) > 0
    assert [sorted(line.split()[2:]) for line in alive] == [["1", "2"], ["2"], []]
