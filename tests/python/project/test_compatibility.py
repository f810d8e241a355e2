"""What the release of commit 353c8bc wrote and offered, which `released/` keeps, still works."""

import json
import re
import tempfile
from pathlib import Path

import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, mlp, normal, weights
from harness import Session
from onnxruntime_ep_reprise import cli
from traces import Log, kernel_events, profiled_session, read_events

RELEASED = Path(__file__).with_name("released")
INTERFACE = json.loads((RELEASED / "interface.json").read_text(encoding="utf-8"))


def layer():
    """It has a kernel of most families."""
    return Graph(
        """n = LayerNormalization(x, scale) q = MatMul(n, w) k = Transpose<perm = [0, 2, 1]>(x)
           s = MatMul(q, k) p = Softmax(s) a = MatMul(p, x) m = ReduceMax(a) y = Sub(a, m)""",
        x=normal(2, 40, 16),
        scale=weights(16, fan_in=1),
        w=weights(16, 16, fan_in=16),
    )


def names_in_use():
    """The same function made interface.json."""
    session = Session(layer(), tuning="table")
    session.check()
    with tempfile.TemporaryDirectory() as folder:
        profiled = profiled_session(mlp(), Path(folder))
        profiled.run(None, mlp().feed(rows=3))
        event, *_ = kernel_events(read_events(profiled.end_profiling()))
    (commands,) = cli._build_parser()._subparsers._group_actions
    names = {
        "package": reprise.__all__,
        "stats": reprise.stats(),
        "device": reprise.devices()[0],
        "operators": [f"{each['domain']}.{each['name']}" for each in reprise.operators()],
        "kernels": session.kernels,
        "program": session.programs[0],
        "dispatch": session.dispatches[0],
        "placement": next(iter(session.placement.values())),
        "profile event": event["args"],
        **{
            f"reprise {name}": re.findall(r"--[a-z-]+", parser.format_usage())
            for name, parser in commands.choices.items()
        },
    }
    return {kind: " ".join(sorted(set(found))) for kind, found in names.items()}


def test_no_name_has_gone():
    now = names_in_use()
    for kind, names in INTERFACE.items():
        assert set(names.split()) <= set(now[kind].split()), kind


def test_a_released_log_is_read_and_has_todays_columns(capfd, monkeypatch):
    old = Log((RELEASED / "verbose_v1.txt").read_text(encoding="utf-8"))
    assert cli.main(["verbose-report", str(RELEASED / "verbose_v1.txt"), "--json"]) == 0
    groups = json.loads(capfd.readouterr().out)["groups"]
    assert sum(group["calls"] for group in groups) == len(old.kernels()) > 0

    monkeypatch.setenv("REPRISE_VERBOSE", "profile_exec")
    Session(mlp()).check(rows=3)
    new = Log(capfd.readouterr().out)
    for column in ("operator", "nodes", "shapes", "flops"):
        assert [row[column] for row in new.kernels()] == [row[column] for row in old.kernels()]


def fnv_1a(text):
    value = 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


@pytest.mark.parametrize("tile", ["16x16x8/4x4/1/1", "16x8x8/4x4/1/3"])
def test_a_tuning_file_of_version_1_is_found_and_obeyed(tile, tmp_path, monkeypatch):
    device = reprise.devices()[0]
    parts = (device[key] for key in ("backend", "api", "name", "driver"))
    identity = json.dumps("; ".join(parts), ensure_ascii=False)
    line = f"\nreprise-tuning 1 f32 1x48x40x96 {tile} {identity}\n"
    (tmp_path / f"tuning-{fnv_1a(identity)}.txt").write_text(line, encoding="utf-8")
    monkeypatch.setenv("REPRISE_CACHE_DIR", str(tmp_path))
    session = Session(Graph("y = MatMul(x, w)", x=normal(48, 96), w=weights(96, 40, fan_in=96)))
    session.check()
    assert session.dispatches[0]["variant"] == tile
