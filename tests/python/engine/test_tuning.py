"""`reprise tune`, and the file that it writes."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from graphs import Graph, normal, weights
from harness import BACKEND, Session
from onnxruntime_ep_reprise import _library, cli
from onnxruntime_ep_reprise.cli import model
from onnxruntime_ep_reprise.cli.commands import tune
from traces import kernel_events, profiled_session, read_events

DENSE = Graph("y = MatMul(x, w)", x=normal("n", 96), w=weights(96, 40, fan_in=96))
PRODUCT = "f32 1x48x40x96"
# In no device's list, so that only the file can have chosen them.
ODD, SPLIT = "16x16x8/4x4/1/1", "16x8x8/4x4/1/3"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(tmp_path / "caché folder"))
    monkeypatch.setattr(model, "_WAKING_SECONDS", 0.01)
    monkeypatch.chdir(tmp_path)
    onnx.save(DENSE.proto(), "dense.onnx")


def keep(*lines):
    return Path(_library.keep_tuning(0, lines))


def tile_used(n=48, static=True, **options):
    session = Session(DENSE, {"n": n} if static else None, **options)
    session.check(n=n)
    return session.dispatches[0]["variant"]


def run_tune(capfd, *more):
    status = cli.main(["tune", "dense.onnx", "--dim", "n=48", "--runs", "2", "--json", *more])
    out, err = capfd.readouterr()
    return status, json.loads(out) if out else err


def test_tune_times_each_tile_and_later_sessions_use_the_winner(capfd):
    status, report = run_tune(capfd, "--tiles", ODD, SPLIT)
    (product,) = report["products"]
    assert (status, product["product"]) == (0, PRODUCT)
    assert product["candidates_us"].keys() == {ODD, SPLIT}
    assert all(time > 0 for time in product["candidates_us"].values())
    assert f"{PRODUCT} {product['winner']} " in Path(report["file"]).read_text()
    assert tile_used() == product["winner"]


def test_the_profile_names_a_tiled_product_as_the_tuning_file_does(tmp_path):
    graph = Graph(
        "p = MatMul(a, b)\ny = Softmax(p)", a=normal(2, 3, "rows", 96), b=normal(2, 3, 96, 40)
    )
    session = profiled_session(graph, tmp_path, tuning=SPLIT)
    session.run(None, graph.feed(rows=20))
    events = kernel_events(read_events(session.end_profiling()))
    assert [event["args"]["product"] for event in events] == ["f32 6x20x40x96"] * 2 + [""]


def test_a_dry_run_tries_the_devices_own_tiles_and_keeps_nothing(capfd):
    status, report = run_tune(capfd, "--dry-run")
    assert (status, report["file"]) == (0, None)
    # An f32 product has no use for the tiles of a matrix unit.
    usable = {tile for tile in report["device"]["tiles"] if "m" not in tile}
    assert usable < report["products"][0]["candidates_us"].keys()
    assert not list(Path(os.environ["REPRISE_CACHE_DIR"]).glob("tuning-*"))


def test_a_tile_with_a_wrong_result_cannot_win(capfd, monkeypatch):
    honest = model.DeviceSession.timed_run

    def spoilt(self, feeds):
        outputs, time = honest(self, feeds)
        return {"y": outputs["y"] + (self._options["tuning"] == ODD)}, time

    monkeypatch.setattr(model.DeviceSession, "timed_run", spoilt)
    status, report = run_tune(capfd, "--tiles", ODD, SPLIT)
    assert (status, report["wrong_tiles"]) == (1, [ODD])
    assert list(report["products"][0]["candidates_us"]) == [SPLIT]


def test_a_tile_that_does_not_fit_is_skipped_unless_it_was_asked_for(capfd, monkeypatch):
    large = "64x64x64/4x4/1/1"  # It needs 34 KiB of workgroup memory, and the baseline has 16.
    describe = model.DeviceSession.describe

    def with_other_tiles(self):
        report = describe(self)
        report.data["device"] = report.data["device"] | {"tiles": [large, ODD]}
        return report

    monkeypatch.setattr(model.DeviceSession, "describe", with_other_tiles)
    monkeypatch.setattr(tune, "_SPLITS", (1,))
    status, report = run_tune(capfd, "-o", "limits=baseline")
    assert (status, list(report["products"][0]["candidates_us"])) == (0, [ODD])
    status, message = run_tune(capfd, "-o", "limits=baseline", "--tiles", large, ODD)
    assert status == 2
    assert "does not fit" in message


def test_a_bad_tile_is_one_line(capfd):
    status, message = run_tune(capfd, "--tiles", "3x3")
    assert (status, message.count("\n")) == (2, 1)
    assert "'3x3'" in message


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [({"b": 90}, "b"), ({"b": 98}, "a"), ({"a": 80, "b": 90}, "a"), ({}, "a")],
)
def test_only_a_clear_gain_replaces_the_default(candidates, expected):
    assert tune.winner(tune.Timing("a", 100), candidates).tile == expected


def test_the_latest_winner_applies_to_its_own_product_alone():
    keep(f"{PRODUCT} {ODD}")
    assert tile_used() == ODD
    keep(f"{PRODUCT} {SPLIT}", f"f16 1x48x40x96 {ODD}", f"f32 1x48x40x92 {ODD}")
    assert tile_used() == SPLIT
    assert tile_used(n=49) not in (ODD, SPLIT)
    assert tile_used(tuning="table") not in (ODD, SPLIT)


def test_a_dynamic_model_takes_each_winner_near_its_size():
    keep(f"{PRODUCT} {SPLIT}", f"f32 1x500x40x96 {ODD}")
    assert [tile_used(n, static=False) for n in (48, 60, 500)] == [SPLIT, SPLIT, ODD]


def test_version_1_is_read(capfd):
    """This text is a released format, and must not follow a change in the code."""
    device = _library.devices()[0]
    adapter = json.dumps("; ".join(device[key] for key in ("backend", "api", "name", "driver")))
    keep().write_text(f"reprise-tuning 1 f32 1x48x40x96 16x16x8/4x4/1/1 {adapter}\r\n")
    assert tile_used() == ODD
    assert "tuning file" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: text[:-5], "damaged"),
        (lambda text: bytes(range(256)) * 9, "damaged"),
        (lambda text: text.decode().encode("utf-16"), "damaged"),
        (lambda text: text.replace(b"1x48x40", b"99999999x99999999x99999999"), "damaged"),
        (lambda text: text.replace(b"16x16x8", b"16x16x0"), "damaged"),
        (lambda text: text.replace(b"tuning 1", b"tuning 2"), "newer version"),
        (
            lambda text: text.replace(f'"{BACKEND};'.encode(), b'"other;'),
            "another adapter or driver",
        ),
    ],
)
def test_a_bad_file_is_ignored_with_a_warning_and_kept(spoil, reason, capfd):
    file = keep(f"{PRODUCT} {ODD}")
    file.write_bytes(spoilt := spoil(file.read_bytes()))
    assert tile_used() != ODD
    warning = capfd.readouterr().err
    assert warning.count(file.name) == 1
    assert reason in warning
    keep(f"{PRODUCT} {SPLIT}")
    assert tile_used() == SPLIT
    assert file.read_bytes().startswith(spoilt)


@pytest.mark.parametrize("tile", ["256x256x256/8x8/1/1", "16x16x8/4x4/1/200"])
def test_a_winner_that_cannot_run_is_passed_over(tile):
    keep(f"{PRODUCT} {tile}")
    assert tile_used() != tile


def test_a_folder_in_place_of_the_file(capfd):
    file = keep()
    file.unlink()
    file.mkdir()
    tile_used()
    assert "cannot be read" in capfd.readouterr().err
    with pytest.raises(OSError, match="cannot write"):
        keep(f"{PRODUCT} {ODD}")


def test_a_bad_line_keeps_none_of_the_others():
    with pytest.raises(OSError, match="nonsense"):
        keep(f"{PRODUCT} {ODD}", "nonsense")
    assert tile_used() != ODD


def test_two_processes_write_at_once(capfd):
    code = f"""if True:
        import sys
        from onnxruntime_ep_reprise import _library
        print(_library.keep_tuning(0, []), flush=True)
        depth = input()
        for batch in range(1, 101):
            lines = (f"f32 {{batch}}x{{n + 1}}x8x{{depth}} {ODD}" for n in range(99))
            _library.keep_tuning(0, lines)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", code], **pipes) for _ in range(2)]
    (file,) = {writer.stdout.readline().strip() for writer in writers}
    for depth, writer in enumerate(writers, 1):
        print(depth, file=writer.stdin, flush=True)
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(set(Path(file).read_text().split("\n")) - {""}) == 2 * 100 * 99
    tile_used()
    assert "tuning file" not in capfd.readouterr().err


def test_the_c_function_without_a_backend_keeps_for_the_default_one():
    answer = ctypes.create_string_buffer(4096)
    line, size = f"{PRODUCT} {ODD}".encode(), ctypes.c_size_t
    _library.load().RepriseKeepTuning(size(0), line, answer, size(len(answer)))
    assert Path(json.loads(answer.value)["file"]).is_file()
    assert tile_used() == ODD
