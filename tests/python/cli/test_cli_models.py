"""What `reprise` takes as a model: files, folders and Hugging Face repositories."""

# ruff: noqa: F811
import argparse
import hashlib
import http.server
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxruntime_ep_reprise.cli import hub, model_files
from onnxruntime_ep_reprise.cli.divergence import Search
from onnxruntime_ep_reprise.cli.pieces import Whole
from test_cli import WEIGHT, X, command, folder  # noqa: F401

EXPECTED = np.maximum(X.astype(np.float64) @ WEIGHT, 0)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"


def save_apart(path, location="weights.bin", offset=0):
    """dense.onnx with external data."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    proto = onnx.load("dense.onnx")
    (weight,) = proto.graph.initializer
    (path.parent / location).write_bytes(bytes(offset) + weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, location, offset, WEIGHT.nbytes)
    weight.ClearField("raw_data")
    path.write_bytes(proto.SerializeToString())


def assert_right(path):
    np.testing.assert_allclose(np.load(path)["y"], EXPECTED, rtol=1e-4, atol=1e-5)


def test_paths_with_spaces_and_other_scripts(command, monkeypatch):
    place = "мои модели/模型 é"
    save_apart(f"{place}/نموذج 1.onnx", "वज़न 1.data")
    np.save(f"{place}/вход 1.npy", np.asfortranarray(X.astype(">f8")))
    given = f"'{place}/نموذج 1.onnx' -i '{place}/вход 1.npy' --device-only"
    assert place in command.text(f"run {given} --save '{place}/出力 1.npz'")
    assert_right(f"{place}/出力 1.npz")
    assert command.json(f"check {given}")["matches"]
    assert command.json(f"explain {given}")["programs"]
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert command.json(f"run '~/{place}' --compare")["matches"]


@pytest.mark.oldest_ort
def test_external_data_behind_links_as_in_the_hubs_cache(command):
    save_apart("blobs/a")
    Path("blobs/weights.bin").rename("blobs/b")
    Path("snapshot").mkdir()
    Path("snapshot/model.onnx").symlink_to("../blobs/a")
    Path("snapshot/weights.bin").symlink_to("../blobs/b")
    assert command.json("run snapshot --compare")["matches"]
    arguments = argparse.Namespace(model=Path("snapshot/model.onnx"), verbose=False)
    whole = Whole(arguments.model)
    search = Search(arguments, whole, {"x": X}, 1e-4)
    np.testing.assert_allclose(search.trace["y"], EXPECTED, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(whole.weight("weight"), WEIGHT)


def test_a_folder_gives_its_only_or_its_usual_model(command):
    Path("repo/onnx").mkdir(parents=True)
    assert "repo holds no .onnx file" in command.error("run repo")
    shutil.copy("mixed.onnx", "repo/onnx/a.onnx")
    assert command.json("run repo")["model"] == str(Path("repo/onnx/a.onnx"))
    shutil.copy("mixed.onnx", "repo/b.onnx")
    assert "name one, as repo/FILE: b.onnx, onnx/a.onnx" in command.error("run repo")
    shutil.copy("dense.onnx", "repo/onnx/model.onnx")
    assert command.json("run repo")["model"] == str(Path("repo/onnx/model.onnx"))


def test_a_model_cut_anywhere_is_said_to_be_cut_off(command):
    whole = Path("dense.onnx").read_bytes()
    for size in range(1, len(whole)):
        Path("cut.onnx").write_bytes(whole[:size])
        assert f"cut.onnx is cut off or damaged: it has {size} b" in command.error("run cut.onnx")


def checkpoint():
    with zipfile.ZipFile("made.zip", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return Path("made.zip").read_bytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: POINTER.encode(), "is a Git LFS pointer"),
        (lambda: POINTER.replace("\n", "\r\n").encode("utf-8-sig"), "is a Git LFS pointer"),
        (lambda: b"", "is empty"),
        (lambda: b"\n<!DOCTYPE html><html>", "is a web page"),
        (lambda: pickle.dumps([1]), "is a pickle"),
        (checkpoint, "is a PyTorch checkpoint"),
    ],
)
def test_another_kind_of_file_is_named(command, content, cause):
    for name in ("bad.onnx", "bad.npy", "bad.pb"):
        Path(name).write_bytes(content())
    for line in ("run bad.onnx", "check bad.onnx", "tune bad.onnx"):
        assert f"bad.onnx {cause}" in command.error(line)
    for name in ("bad.npy", "bad.pb"):
        assert f"{name} {cause}" in command.error(f"run dense.onnx -i {name}")


def test_external_data_that_is_cut_a_pointer_or_missing(command):
    save_apart("m.onnx", offset=4096)
    data = Path("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    assert "weights.bin is cut off: it has 4223 bytes" in command.error("run m.onnx")
    data.write_text(POINTER)
    assert "weights.bin is a Git LFS pointer" in command.error("run m.onnx")
    data.unlink()
    assert "weights.bin, which is missing" in command.error("run m.onnx")


def test_a_pointer_that_is_long_enough_is_not_taken_for_weights(command):
    save_apart("m.onnx")
    assert len(POINTER) >= WEIGHT.nbytes
    Path("weights.bin").write_text(POINTER)
    assert "weights.bin is a Git LFS pointer" in command.error("run m.onnx")


def test_external_data_is_never_overwritten(command):
    save_apart("m.onnx", "m.npz")
    assert "overwrite an input" in command.error("run m.onnx --save m.npz")
    assert Path("m.npz").read_bytes() == WEIGHT.tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse these names")
def test_odd_file_names(command):
    latin = os.fsdecode(b"caf\xe9.onnx")
    for name in "~draft.onnx", "a\x1b[2J.onnx", latin:
        shutil.copy("dense.onnx", name)
    assert command.json("run ~draft.onnx --compare")["matches"]
    assert "\x1b" not in command.text("run 'a\x1b[2J.onnx' --save 'b\x1b[2J.npz'")
    assert "is not UTF-8" in command.error(f"run {latin}")


@pytest.mark.parametrize(
    ("page", "address"),
    [
        ("owner/net", "owner/net"),
        ("owner/net/tree/v2", "owner/net@v2"),
        ("owner/net/resolve/main/onnx/q4.onnx?download=true", "owner/net@main/onnx/q4.onnx"),
    ],
)
def test_the_address_of_a_page_names_its_repository(monkeypatch, page, address):
    monkeypatch.setattr(hub, "download", lambda given: given)
    assert model_files.locate(f"https://huggingface.co/{page}") == address


@pytest.mark.parametrize(
    "name", ["models/m.onnx", "models/m.ort", "here/m", "./a/b", "/a/b", "a/b/c", "m"]
)
def test_a_mistyped_path_is_not_sent_to_the_hub(command, monkeypatch, name):
    monkeypatch.setattr(hub, "download", pytest.fail)
    Path("here").mkdir()
    assert "is not a file" in command.error(f"run {name}")


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the folder hub/NAME/REVISION as the repository owner/NAME."""

    def do_GET(self):
        parts = self.path.partition("?")[0].removeprefix("/api/models").split("/")
        _, _, name, verb, revision, *file = parts + [""] * (5 - len(parts))
        root, content = Path("hub", name, revision), None
        if verb == "tree" and root.is_dir():
            files = (path.relative_to(root).as_posix() for path in root.rglob("*.*"))
            listing = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in files]
            content = json.dumps(listing).encode()
        elif verb == "resolve" and root.joinpath(*file).is_file():
            content = root.joinpath(*file).read_bytes()
        self.send_response(404 if content is None else 200)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound" if root.is_dir() else "RepoNotFound")
        self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
        self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content if content and self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def from_hub(tmp_path):
    """Runs `reprise` in a new process, since the hub's client reads its variables once."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "h")}

    def start(line, status=0, **more):
        words = [sys.executable, "-m", "onnxruntime_ep_reprise", *line.split()]
        done = subprocess.run(words, env=env | more, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done

    yield start
    server.shutdown()
    server.server_close()


def test_a_repository_with_external_data_serves_again_offline(from_hub):
    save_apart("hub/net/main/onnx/model.onnx", "model.onnx_data")
    shutil.copy("mixed.onnx", "hub/net/main/onnx/model_q4.onnx")
    from_hub("run owner/net -i x.npy --save first.npz --device-only")
    assert_right("first.npz")
    shutil.rmtree("hub")
    from_hub("run owner/net -i x.npy --save second.npz", HF_HUB_OFFLINE="1")
    assert_right("second.npz")


def test_a_file_at_a_revision(from_hub):
    Path("hub/net/v2").mkdir(parents=True)
    for name in ("dense.onnx", "mixed.onnx"):
        shutil.copy(name, "hub/net/v2")
    listed = from_hub("run hf://owner/net@v2", status=2).stderr
    assert "name one, as hf://owner/net@v2/FILE: dense.onnx, mixed.onnx" in listed
    from_hub("run hf://owner/net@v2/dense.onnx -i x.npy --save out.npz")
    assert_right("out.npz")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("owner/absent", "cannot get owner/absent from the Hugging Face hub: 404"),
        ("hf://owner", "is not hf://OWNER/NAME"),
        ("owner/net", "outside its own folder"),
    ],
)
def test_what_the_hub_cannot_give_is_one_line(from_hub, model, cause):
    save_apart("hub/net/main/model.onnx", "../weights.bin")
    done = from_hub(f"run {model}", status=2)
    (line,) = done.stderr.splitlines()
    assert cause in line
