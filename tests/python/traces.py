"""Models for the tests of tracing, and readers for what it writes."""

import csv
import json
from pathlib import Path

import onnxruntime as ort

import onnxruntime_ep_reprise as reprise
from graphs import Graph, mlp, normal
from harness import PROVIDER, loadable

PREFIX = "reprise_verbose,v1,"
AWKWARD_NAMES = ['=HYPERLINK("x", 1)', "two\r\nlines, \\ and \t", "<b>é&</b> */ {}"]


def awkward_mlp():
    graph = mlp()
    for node, name in zip(graph.nodes, AWKWARD_NAMES, strict=True):
        node.name = name
    return graph


def chain(length):
    """With fusion off, one dispatch for each of the nodes n0, n1 and so on."""
    steps = (f"[n{i}] v{i + 1} = Neg(v{i})" for i in range(length))
    return Graph("\n".join(steps), v0=normal(8))


def profiled_session(model, folder, allow_cpu=False, **options):
    reprise.register()
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.enable_profiling = True
    folder.mkdir(exist_ok=True)
    settings.profile_file_prefix = str(folder / "profile")
    if not allow_cpu:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider = (PROVIDER, {key: str(value) for key, value in options.items()})
    return ort.InferenceSession(loadable(model), settings, [provider], enable_fallback=False)


def read_events(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def kernel_events(events):
    return [event for event in events if event["cat"] == "Api"]


class Log:
    """A verbose log, read line by line with Python's own CSV reader."""

    def __init__(self, text):
        lines = [line[len(PREFIX) :] for line in text.split("\n") if line.startswith(PREFIX)]
        self.rows = [next(csv.reader([line], strict=True)) for line in lines]
        self.columns = ["operation", "session", "graph_id", "operator", "kernel", "variant"]
        self.columns += ["nodes", "shapes", "flops", "bytes", "time"]
        for row in self.rows:
            if row[0] == "info" and row[1].startswith("template:"):
                self.columns = [row[1].removeprefix("template:"), *row[2:]]

    def kernels(self, operation="exec"):
        position = self.columns.index("operation")
        rows = (row for row in self.rows if row[position].startswith(operation))
        records = [dict(zip(self.columns, row, strict=True)) for row in rows]
        return [record | {"nodes": json.loads(record["nodes"])} for record in records]

    def texts(self, operation):
        return [row[-1] for row in self.rows if row[0] == operation]
