"""Reports that meet names in another encoding, a full disk, another report or a spreadsheet."""

import csv
import io
import json
import sys
from pathlib import Path

import pytest

from graphs import Graph, mlp, normal
from harness import Session, counting, loadable, open_session
from test_cli import Command
from test_package import python
from test_verbose_report import LOG
from traces import kernel_events, profiled_session, read_events


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return Command(capfd)


def in_latin_1(text):
    """The model, with a name that is not UTF-8 where `text` has Groesse."""
    return loadable(Graph(text, x=normal(2, 8))).replace(b"Groesse", "Größe_1".encode("latin-1"))


def test_the_profile_and_the_explain_file_stay_utf_8(tmp_path):
    model, explained = in_latin_1("[Groesse] y = Softmax(x)"), tmp_path / "explain.jsonl"
    session = profiled_session(model, tmp_path, explainFile=explained)
    session.run(None, Graph("y = Neg(x)", x=normal(2, 8)).feed())
    (event,) = kernel_events(read_events(session.end_profiling()))
    assert "Gr\ufffd\ufffde_1" in event["name"]
    placement = json.loads(explained.read_text(encoding="utf-8").splitlines()[0])
    assert placement["nodes"][0]["name"] == "Gr\ufffd\ufffde_1"


def test_an_output_name_that_is_not_utf_8_gives_one_line(command):
    Path("model.onnx").write_bytes(in_latin_1("Groesse = Relu(x)"))
    assert "not UTF-8" in command.error("run model.onnx")


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
def test_a_full_disk_under_the_explain_file_leaves_the_model_on_the_device(capfd):
    session = Session(mlp())
    session.ort = open_session(mlp(), explainFile="/dev/full")
    with counting() as growth:
        session.check(rows=3)
    assert growth["dispatches"] > 0
    assert capfd.readouterr().err.count("explainFile is incomplete") == 1


def test_with_json_the_log_goes_to_standard_error(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(loadable(mlp()))
    done = python("-m", "onnxruntime_ep_reprise", "run", path, "--json", REPRISE_VERBOSE="1")
    assert json.loads(done.stdout)["outputs"]
    assert "reprise_verbose,v1,exec" in done.stderr


@pytest.mark.parametrize(
    "dialect", [{"delimiter": ";"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}, {}]
)
def test_a_log_saved_by_a_spreadsheet_is_named_as_one(command, dialect):
    rows, saved = list(csv.reader(LOG.splitlines())), io.StringIO()
    width = max(map(len, rows))
    csv.writer(saved, **dialect).writerows(row + [""] * (width - len(row)) for row in rows)
    Path("log.csv").write_text(saved.getvalue(), encoding="utf-8-sig", newline="")
    assert "saved by a spreadsheet" in command.error("verbose-report log.csv")
