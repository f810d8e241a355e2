"""`reprise verbose-report`."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphs import F16, I32, U8, Graph, bools, constant, integers, ints, normal, uniform, weights
from harness import Session, open_session
from onnxruntime_ep_reprise.cli import kernel_models
from test_cli import Command
from traces import AWKWARD_NAMES, Log, awkward_mlp

LOG = """\
reprise_verbose,v1,info,Reprise 0.1.0
reprise_verbose,v1,info,template:operation,session,graph_id,operator,kernel,variant,nodes,shapes,flops,bytes,time
reprise_verbose,v1,create:cache_miss,1,,Neg,map,,"[""é""]",f32[8] -> f32[8],8,64,30.000000
reprise_verbose,v1,exec,1,,Neg,map,,"[""é""]",f32[8] -> f32[8],8,64,0.250000
reprise_verbose,v1,dispatch,"session 1: a note, with a comma"
reprise_verbose,v1,exec,1,7,MatMul,matvec,1x1/8,"[""a"",""b""]","f32[1,2] f32[2,3] -> f32[1,3]",12,44,1.000000
reprise_verbose,v1,exec,2,,Neg,map,,"[""é""]",f32[8] -> f32[8],8,64,1.500000
"""  # noqa: E501
GROUPS = [("é", 2, 1.75, 16), ("a, b", 1, 1.0, 12)]


def each_line(form):
    return "".join(form.format(line) for line in LOG.splitlines())


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    Path("log").write_text(LOG, encoding="utf-8")
    return Command(capfd)


def summary(data, column="nodes"):
    return [(row[column], row["calls"], row["ms"], row["flops"]) for row in data["groups"]]


def test_groups_by_the_chosen_columns(command):
    data = command.json("verbose-report log")
    assert summary(data, "kernel") == [("map", 2, 1.75, 16), ("matvec", 1, 1.0, 12)]
    assert [data["groups"][0][key] for key in ("min_ms", "max_ms", "slowest_line")] == [
        0.25,
        1.5,
        7,
    ]
    groups = command.json("verbose-report log --by session,graph_id")["groups"]
    assert [(row["session"], row["graph_id"]) for row in groups] == [
        ("2", ""),
        ("1", "7"),
        ("1", ""),
    ]
    created = command.json("verbose-report log --operation create --by operation")
    assert summary(created, "operation") == [("create:cache_miss", 1, 30.0, 8)]
    _, first, *_, total = command.text("verbose-report log").splitlines()
    assert first.split()[:4] == ["1.7500", "63.6%", "2", "0.8750"]
    assert total == "3 kernels, 2.7500 ms"


@pytest.mark.parametrize(
    "content",
    [
        each_line("{}\r\n").encode(),
        each_line("{}\r").encode(),
        (each_line("{}\r") + "\nmore\n").encode(),
        each_line("{}\r\n").encode("utf-16"),
        LOG.encode("utf-16-le"),
        b"\xfe\xff" + LOG.encode("utf-16-be"),
        LOG.encode("utf-8-sig"),
        LOG.rstrip().encode(),
        each_line('2026-01-02T03:04:05Z [worker-1] "out", {}\n').encode(),
        each_line("\x1b[32mapp |\x1b[0m {}\x1b[0m  \n").encode(),
        each_line(" 50%|##  |\r{}\n").encode(),
        each_line('an "open quote\n\n{}\n').encode().replace(b"open", b"\xff\x00\xc3"),
        LOG.split("\n", 3)[3].encode(),
        LOG.replace("v1,exec,2", "v1,1767323045000.000000,exec,2").encode(),
        LOG.replace(",time\n", ",extra,time\n").replace("4,", "4,x,").encode(),
    ],
    ids=lambda content: "",
)
def test_logs_as_people_keep_them(command, content):
    Path("log").write_bytes(content)
    data = command.json("verbose-report log --by nodes")
    assert (summary(data), data["damaged_lines"]) == (GROUPS, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_last_line_cut_anywhere_is_left_out(command, encoding):
    last = LOG.splitlines()[5]
    whole = (LOG + last).encode(encoding)
    width = 2 if encoding == "utf-16" else 1
    for lost in range(1, width * len(last.removeprefix("reprise_verbose,v1,")) + 1):
        Path("log").write_bytes(whole[:-lost])
        data = command.json("verbose-report log --by nodes")
        assert (summary(data), data["damaged_lines"]) == (GROUPS, [8])


def test_a_cut_line_does_not_take_the_next_with_it(command):
    Path("log").write_text(
        'reprise_verbose,v1,exec,1,,Neg,map,,"[' + LOG.split("\n", 3)[3], "utf-8"
    )
    assert summary(command.json("verbose-report log --by nodes")) == GROUPS
    assert "cut or damaged: 1" in command.text("verbose-report log")


@pytest.mark.parametrize("form", ["{}\r", "{}\r\n", " 50%|##  |\r{}\n"])
def test_lines_are_numbered_as_an_editor_shows_them(command, form):
    Path("log").write_bytes(each_line(form).encode())
    assert [row["slowest_line"] for row in command.json("verbose-report log")["groups"]] == [7, 6]


def test_standard_input():
    line = [sys.executable, "-m", "onnxruntime_ep_reprise", "verbose-report", "-"]
    assert b"3 kernels, 2.7500 ms" in subprocess.check_output(line, input=LOG.encode("utf-16"))


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (("v1", "v2"), "", "version 2"),
        (("reprise", "onednn"), "", "REPRISE_VERBOSE=profile_exec"),
        (("", ""), "--by colour", "'colour' is not one of"),
        (("", ""), "--line 4", "go together"),
        (("", ""), "--line 5 --save k.onnx", "line 5"),
        (("", ""), "--line 99 --save k.onnx", "line 99"),
        (("", ""), "--line 4 --save log", "one .onnx file"),
        (("f32[2,3]", "f32[5,3]"), "--line 6 --save k.onnx", "do not fit"),
        (("f32[8]", "f99[8]"), "--line 4 --save k.onnx", "do not fit"),
        (("map", "warp"), "--line 4 --save k.onnx", "no kernel called 'warp'"),
    ],
)
def test_bad_usage_and_input(command, change, flags, message):
    Path("log").write_text(LOG.replace(*change), encoding="utf-8")
    assert message in command.error(f"verbose-report log {flags}")
    assert [file.name for file in Path().iterdir()] == ["log"]


def write_log(graph, monkeypatch, capfd, **sizes):
    with monkeypatch.context() as patch:
        patch.setenv("REPRISE_VERBOSE", "profile_exec")
        open_session(graph, tuning="table").run(None, graph.feed(**sizes))
        gc.collect()
    text = capfd.readouterr().out
    Path("log").write_text(text, encoding="utf-8")
    return text


def test_node_names_come_back_as_they_were(command, monkeypatch, capfd):
    write_log(awkward_mlp(), monkeypatch, capfd, rows=2)
    groups = command.json("verbose-report log --by nodes")["groups"]
    assert {row["nodes"] for row in groups} == {", ".join(AWKWARD_NAMES[:2]), AWKWARD_NAMES[2]}
    assert len(command.text("verbose-report log --by nodes").splitlines()) == 5


GRAPHS = {
    "matmul": Graph(
        "c = Conv(x, w) y = Relu(c)", x=normal(1, 8, 9, 9), w=weights(16, 8, 3, 3, fan_in=72)
    ),
    "matvec": Graph("y = MatMul(x, w)", x=normal(2, 8, dtype=F16), w=normal(8, 12, dtype=F16)),
    "matvec-bytes": Graph(
        "y = MatMulInteger(x, w)",
        x=integers(0, 9, 2, 32, dtype=U8),
        w=constant(integers(0, 9, 32, 12, dtype=U8)),
    ),
    "stencil": Graph(
        "y = Conv<group = 8, strides = [2, 2]>(x, w)",
        x=normal(2, 8, 9, 11),
        w=weights(8, 1, 3, 3, fan_in=9),
    ),
    "attention": Graph(
        "y = Attention(q, k, v)", opset=23, **{name: normal(1, 2, 9, 8) for name in "qkv"}
    ),
    "softmax": Graph("y = LogSoftmax(x)", x=normal(3, 9)),
    "normalize": Graph("y = LayerNormalization(x, s)", x=normal(3, 9), s=normal(9)),
    "reduce": Graph(
        "y = MaxPool<kernel_shape = [2, 2]>(x) z = ArgMax<axis = -1>(x)", x=normal(1, 3, 5, 5)
    ),
    "scan": Graph("y = CumSum(x, axis)", x=normal(3, 9), axis=np.int64(1)),
    "merge": Graph("y, i = TopK(x, k)", x=normal(2, 40), k=ints(3)),
    "search": Graph("y = NonZero(x)", x=bools(30)),
    "suppress": Graph(
        "y = NonMaxSuppression(b, s, n)", b=normal(1, 9, 4), s=uniform(0, 1, 1, 2, 9), n=ints(4)
    ),
    "recurrence": Graph(
        'y = GRU<hidden_size = 3, direction = "bidirectional">(x, w, r)',
        x=normal(5, 2, 4),
        w=weights(2, 9, 4, fan_in=4),
        r=weights(2, 9, 3, fan_in=3),
    ),
    "linear_attention": Graph(
        """y, state = com.microsoft.LinearAttention
            <q_num_heads = 2, kv_num_heads = 1, update_rule = "delta">(q, k, k, "", "", beta)""",
        q=normal(1, 3, 16),
        k=normal(1, 3, 8),
        beta=normal(1, 3, 1),
    ),
    "map": Graph(
        "y = Gather(t, i) z = Tanh(t) e = Equal(i, j) u = Mul(t, r)",
        t=normal(9, 4),
        r=normal(4),
        i=integers(0, 9, 3, dtype=I32),
        j=integers(0, 9, 2, 1, dtype=I32),
    ),
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", GRAPHS)
def test_any_line_becomes_a_model_that_runs_its_kernel(command, monkeypatch, capfd, name):
    lines = write_log(GRAPHS[name], monkeypatch, capfd).split("\n")
    kernels = {n: Log(line).kernels() for n, line in enumerate(lines, 1) if ",exec," in line}
    assert name.partition("-")[0] in [kernel["kernel"] for (kernel,) in kernels.values()]
    for number, (kernel,) in kernels.items():
        saved = command.json(f"verbose-report log --line {number} --save k.onnx")
        assert Path("k.onnx").stat().st_size < 2000
        options = " ".join(saved["command"][3:])
        (program, *later) = command.json(f"explain k.onnx --device-only {options}")["programs"]
        dispatches = [each for part in (program, *later) for each in part["dispatches"]]
        same = [each for each in dispatches if each["kernel"] == kernel["kernel"]]
        assert same, kernel
        if kernel["kernel"] not in ("merge", "search", "suppress"):
            assert int(kernel["flops"]) in [each["flops"] for each in same], kernel
        if kernel["kernel"] in ("matmul", "matvec", "stencil", "attention", "softmax", "normalize"):
            assert kernel["variant"] in [each["variant"] for each in same], kernel


@pytest.mark.parametrize(
    ("kernel", "text", "shapes"),
    [
        ("update", "y = TensorScatter(a, b)", [(2, 3, 10, 4), (2, 3, 2, 4)]),
        ("attention_join", "y = Attention(a, b, b)", [(1, 2, 1, 16), (1, 2, 300, 16)]),
    ],
)
def test_a_decoders_kernels_can_be_saved(kernel, text, shapes):
    def line_of(session):
        return next(each for each in session.dispatches if each["kernel"] == kernel)

    a, b = (normal(*shape) for shape in shapes)
    line = line_of(Session(Graph(text, opset=24, a=a, b=b)))
    saved = kernel_models.build(kernel, line["op"], line["variant"], line["shapes"])
    assert line_of(Session(saved))["shapes"] == line["shapes"]
