"""The program cache. A session has no Program of another's but through its files."""

import multiprocessing
import os
import resource
import signal

import numpy as np
import pytest
import xxhash

from compiled import branches_and_steps, layers
from graphs import Graph, ints, mlp, normal
from harness import ORT_ERRORS, Reference, assert_close, counting, in_subprocess, open_session

# So that the program cache is all that a process writes.
QUIET_DRIVER = {
    "MESA_SHADER_CACHE_DISABLE": "true",
    "__GL_SHADER_DISK_CACHE": "0",
    "REPRISE_SHADER_DIR": "",
    "REPRISE_BACKEND": "webgpu",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(tmp_path))
    return tmp_path / "programs-1"


def start(graph, sizes=None, **options):
    """Checks a new session, and returns how many Programs it compiled and how many it loaded."""
    feed = graph.feed(**(sizes or {}))
    with counting() as growth:
        assert_close(open_session(graph, **options).run(None, feed), Reference(graph).run(feed))
    return growth["programs_compiled"], growth["programs_loaded"]


def scaled(factor):
    return Graph("y = Mul(x, k)", x=normal(4), k=np.float32(factor))


def load_only():
    assert start(layers(), {"rows": 5}) == (0, 1)


def test_another_process_compiles_nothing(folder):
    assert start(layers(), {"rows": 3}) == (1, 0)
    (file,) = folder.iterdir()
    line, _, data = file.read_bytes().partition(b"\n")
    checksum = xxhash.xxh64_intdigest(data)
    assert line.decode() == f"reprise-programs 1 {file.stem} {len(data)} {checksum:x}"
    in_subprocess(load_only)


def test_every_stage_is_kept():
    compiled, _ = start(branches_and_steps())
    assert compiled > 1
    assert start(branches_and_steps()) == (0, compiled)


def test_sizes_that_a_guard_refuses_add_a_program():
    graph = Graph("y = Add(a, b)", a=normal("n"), b=normal("m"))
    both = [{"n": 3, "m": 3}, {"n": 3, "m": 1}]
    assert [start(graph, sizes) for sizes in both * 2] == [(1, 0)] * 2 + [(0, 1)] * 2


@pytest.mark.parametrize(("name", "compiles"), [("k", 1), ("b", 1), ("w", 0)])
def test_a_changed_weight_gives_its_own_result(name, compiles):
    """The Program holds k, folded. It holds nothing of w, which is large."""
    graph = layers(3)
    start(graph)
    graph.constants[name] = graph.constants[name] * 2
    assert start(graph) == (compiles, 1 - compiles)


def test_a_changed_attribute_or_shape_compiles_again():
    for alpha, shape in (0.25, ints(2, 3)), (0.5, ints(2, 3)), (0.5, ints(3, 2)):
        text = f"r = LeakyRelu <alpha = {alpha}> (x)  y = Reshape(r, shape)"
        assert start(Graph(text, x=normal(6), shape=shape)) == (1, 0)


@pytest.mark.sampled
@pytest.mark.parametrize(
    "options",
    [
        {"fusion": 0},
        {"precision": "f16"},
        {"limits": "minimum"},
        {"tuning": "amd"},
        {"tuning": "16x16x8/4x4/1/1"},
        {"maxStorageBufferBindingSize": 1024},
        {"maxStorageBuffersPerShaderStage": 8},
    ],
    ids=str,
)
def test_a_changed_option_compiles_again(options):
    start(scaled(2))
    assert [start(scaled(2), **options) for _ in range(2)] == [(1, 0), (0, 1)]


def test_each_backend_has_its_own():
    assert [start(scaled(2), backend=name, limits="baseline") for name in ("vulkan", "webgpu")] == [
        (1, 0)
    ] * 2


@pytest.mark.sampled
@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-1],
        lambda whole: whole[:-9] + b"\xff" * 9,
        lambda whole: whole.partition(b"\n")[2],
        lambda whole: whole.replace(b"reprise-programs 1", b"reprise-programs 2"),
    ],
    ids=["empty", "cut", "changed", "headless", "newer"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    start(scaled(2))
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [start(scaled(2)) for _ in range(2)] == [(1, 0), (0, 1)]


def test_an_entry_under_another_name_is_ignored(folder):
    start(scaled(2))
    (first,) = folder.iterdir()
    start(scaled(3))
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert start(scaled(3)) == (1, 0)


def test_it_can_be_turned_off(folder, monkeypatch):
    start(scaled(2), programCache=0)
    monkeypatch.setenv("REPRISE_PROGRAM_CACHE_MIB", "0")
    start(scaled(2))
    assert not folder.exists()
    monkeypatch.setenv("REPRISE_PROGRAM_CACHE_MIB", "1 GB")
    with pytest.raises(ORT_ERRORS, match="REPRISE_PROGRAM_CACHE_MIB cannot be '1 GB'"):
        start(scaled(2))


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setenv("REPRISE_PROGRAM_CACHE_MIB", "1")
    folder.mkdir()
    draft, foreign = folder / f"{'0' * 64}.bin.123", folder / "notes.txt"
    for file in draft, foreign:
        file.write_bytes(bytes(1 << 20))
        os.utime(file, (0, 0))
    for factor in range(2, 26):
        open_session(scaled(factor))
        open_session(scaled(2))
    assert foreign.exists() and not draft.exists()
    assert 8 <= len(list(folder.glob("*.bin"))) <= 16
    assert [start(scaled(factor)) for factor in (2, 25, 3)] == [(0, 1), (0, 1), (1, 0)]


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("kept")
    assert [start(scaled(2)) for _ in range(2)] == [(1, 0)] * 2
    assert folder.read_text() == "kept"


def write_up_to_a_limit(folder, dies):
    """The system refuses the write that passes the limit, or ends the process during it."""
    os.environ["REPRISE_CACHE_DIR"] = folder
    start(mlp(), {"rows": 2}, programCache=0)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if dies else signal.SIG_IGN)
    session, graph = open_session(layers()), layers()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    feed = graph.feed(rows=3)
    assert_close(session.run(None, feed), Reference(graph).run(feed))


def test_a_full_disk_costs_only_time(folder):
    in_subprocess(write_up_to_a_limit, str(folder.parent), False, **QUIET_DRIVER)
    assert list(folder.iterdir()) == []


def test_a_writer_that_dies_midway_leaves_no_entry(folder):
    with pytest.raises(AssertionError):
        in_subprocess(write_up_to_a_limit, str(folder.parent), True, **QUIET_DRIVER)
    (draft,) = folder.iterdir()
    assert draft.stat().st_size == 2000 and draft.suffix != ".bin"
    assert [start(layers(), {"rows": 3}, backend="webgpu") for _ in range(2)] == [(1, 0), (0, 1)]


def start_many(folder):
    os.environ["REPRISE_CACHE_DIR"] = folder
    for factor in range(2, 8):
        start(scaled(factor))


def test_processes_may_write_at_once(folder):
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        pool.map(start_many, [str(folder.parent)] * 3, chunksize=1)
    assert len(list(folder.iterdir())) == 6
    assert [start(scaled(factor)) for factor in range(2, 8)] == [(0, 1)] * 6
