"""The Vulkan backend's file of pipelines. Each process is new, since a device reads it once."""

import struct

import pytest

from graphs import mlp
from harness import check_static, in_subprocess


def run_a_model():
    check_static(mlp(), {"rows": 3}, backend="vulkan")


def fnv1a(data):
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def saved(folder):
    """Runs a model, and returns the file that it leaves, which must have the documented format."""
    in_subprocess(run_a_model, REPRISE_CACHE_DIR=str(folder))
    (file,) = folder.glob("pipelines-1-*")
    line, _, data = file.read_bytes().partition(b"\n")
    assert line.decode() == f"reprise-pipelines 1 {len(data)} {fnv1a(data)}"
    assert struct.unpack_from("<II", data) == (32, 1)  # Vulkan's own header
    return file


@pytest.mark.sampled
@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: b"",
        lambda whole: whole[:-1],
        lambda whole: whole[:-9] + b"\xff" * 9,
        lambda whole: whole.partition(b"\n")[2],
    ],
    ids=["empty", "cut", "changed", "headless"],
)
def test_a_damaged_file_is_replaced(tmp_path, damage):
    file = saved(tmp_path)
    file.write_bytes(damage(file.read_bytes()))
    saved(tmp_path)


def test_a_file_of_another_version_is_left_alone(tmp_path):
    newer = tmp_path / saved(tmp_path).name.replace("-1-", "-2-")
    newer.write_bytes(b"reprise-pipelines 2\n")
    saved(tmp_path)
    assert newer.read_bytes() == b"reprise-pipelines 2\n"


def test_a_folder_that_cannot_be_made_is_no_failure(tmp_path):
    (tmp_path / "file").write_text("kept")
    in_subprocess(run_a_model, REPRISE_CACHE_DIR=str(tmp_path / "file" / "folder"))
    assert (tmp_path / "file").read_text() == "kept"
