"""`reprise profile`, and its page in Chromium."""

import json
import math
from pathlib import Path

import onnx
import pytest

from browser import chromium
from graphs import Graph, normal, weights
from onnxruntime_ep_reprise.cli import model, peak, profile_data
from onnxruntime_ep_reprise.cli.commands import profile
from test_cli import Command

PEAK = {"tflops": 2.0, "gbps": 100.0}
NAMES = [
    '=SUM("a", 1)\r\n&b',
    "</script><img src=x onerror='window.broken = 1'><!--",
    "PAGE_DATA é 🙂",
]


def save_model(path, last="Softmax"):
    graph = Graph(
        f"h = MatMul(x, w) y = {last}(h) z = Neg(v)",
        x=normal("rows", 256),
        w=weights(256, 256, fan_in=256),
        v=normal(8),
    )
    for node, name in zip(graph.nodes, NAMES, strict=True):
        node.name = name
    onnx.save(graph.proto(), path)


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(model, "_WAKING_SECONDS", 0.01)
    save_model("model.onnx")
    return Command(capfd)


@pytest.fixture
def known_peak(monkeypatch):
    monkeypatch.setattr(peak, "measure", lambda arguments: PEAK)


def test_kernels_are_ranked_against_a_measured_peak(command):
    data = command.json("profile model.onnx --dim rows=128 --runs 3 --device-only")
    assert (data["format"], data["version"], data["runs"]) == ("reprise-profile", 1, 3)
    kernels = data["kernels"]
    assert sorted(row["nodes"][0] for row in kernels) == sorted(NAMES)
    assert [row["ms"] for row in kernels] == sorted((row["ms"] for row in kernels), reverse=True)
    product = next(row for row in kernels if row["kernel"] == "matmul")
    assert (product["calls"], product["flops"]) == (1, 2 * 128 * 256 * 256)
    assert product["tflops"] == pytest.approx(product["flops"] / product["ms"] / 1e9)
    assert product["gbps"] == pytest.approx(4 * 256 * (2 * 128 + 256) / product["ms"] / 1e6)
    assert all(0 < rate < math.inf for rate in data["peak"].values())
    parts = [data[f"{part}_ms"] for part in ("kernels", "transfers", "host")]
    assert min(parts) > 0
    assert sum(parts) == pytest.approx(data["run_ms"])


def test_the_clocks_are_woken_before_anything_is_timed(command, monkeypatch):
    """The device stands in for one that runs at a quarter of its speed until it is woken."""
    wake, events = model.Session.wake_clocks, model.Session.profile_events
    run = model.Session.timed_run

    def counting(self, feeds):
        self.runs = getattr(self, "runs", 0) + 1
        return run(self, feeds)

    def waking(self, feeds):
        runs = wake(self, feeds)
        self.woken_after = self.runs
        return runs

    def with_known_times(self):
        found = events(self)
        for kernel in (event for event in found if "duration_ns" in event["args"]):
            woken = int(kernel["args"]["run"]) > getattr(self, "woken_after", math.inf)
            kernel["args"]["duration_ns"] = 10**8 if woken else 4 * 10**8
        return found

    monkeypatch.setattr(model.Session, "timed_run", counting)
    monkeypatch.setattr(model.Session, "wake_clocks", waking)
    monkeypatch.setattr(model.Session, "profile_events", with_known_times)
    data = command.json("profile model.onnx --runs 3")
    assert {row["ms"] for row in data["kernels"]} == {100}
    assert data["peak"] == pytest.approx({"tflops": 2 * 256**3 / 1e11, "gbps": 8 * 2**22 / 1e8})


def event(name, start, end, **facts):
    return {"name": name, "ts": start, "dur": end - start, "args": facts}


def kernel_event(node, start, end, flops, moved):
    facts = {"nodes": [node], "variant": "", "shapes": "", "flops": flops, "bytes": moved}
    return event(f"{node}&Op&map", start, end, duration_ns=1000 * (end - start), **facts)


def test_the_parts_of_a_run_worked_by_hand():
    events = [
        event("session_initialization", 0, 900),
        event("a_kernel_time", 1010, 1030, op_name="a", provider="RepriseExecutionProvider"),
        event("b_kernel_time", 1030, 1050, op_name="MemcpyToHost"),
        event("c_kernel_time", 1050, 1075, op_name="Relu", provider="CPUExecutionProvider"),
        event("model_run", 1000, 1100),
        kernel_event("looped", 1020, 1030, 1e7, 1e3),
        kernel_event("looped", 1030, 1040, 1e7, 1e3),
        kernel_event("copy", 1080, 1085, 10, 4e5),
    ]
    data = profile_data.summarise(profile_data.split_runs(events), PEAK)
    assert [data[part] for part in profile_data.PARTS] == [0.1, 0.025, 0.04, 0.035]
    rows = [(row["calls"], row["ms"], row["bound"], row["peak_share"]) for row in data["kernels"]]
    assert rows == [(2, 0.02, "compute", 0.5), (1, 0.005, "memory", 0.8)]


def test_the_text_and_its_comparison(command, known_peak):
    earlier = command.text("profile model.onnx --json")
    Path("earlier.json").write_text(earlier, encoding="utf-16")  # As PowerShell's > does.
    save_model("other.onnx", last="LogSoftmax")
    text = command.text("profile other.onnx --baseline earlier.json")
    lines = text.splitlines()
    assert "peak     2 TFLOP/s and 100 GB/s, as measured" in lines
    assert {"run", "kernels", "transfers", "host"} <= {line.split(" ")[0] for line in lines}
    (product,) = (line for line in lines if "MatMul" in line)
    before = next(row for row in json.loads(earlier)["kernels"] if row["operator"] == "MatMul")
    assert product.split()[2] == f"{before['ms']:.4f}"
    assert product.endswith('=SUM("a", 1)\\r\\n&b')
    assert next(line for line in lines if "LogSoftmax" in line).split()[3] == "new"
    assert lines[-1].startswith("Only in the baseline: 1,")
    assert "Kernels not shown: 2," in command.text("profile other.onnx --top 1")


def test_nodes_on_the_cpu_count_as_the_host(command, known_peak):
    onnx.save(Graph("[n] y = Neg(x)", x=normal(4)).proto(), "cpu.onnx")
    data = command.json("profile cpu.onnx -o forceCpuNodeNames=n --html cpu.html")
    assert (data["kernels"], data["kernels_ms"]) == ([], 0)
    assert "n (Neg, on the CPU)" in [bar["name"] for bar in data["timeline"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not from"),
        (b"\xff\x00\x01", "is not from"),
        (b"[]", "is not from"),
        (b"<html></html>", "is not from"),
        (b'{"format": "reprise-profile", "version": 1, "kernels": [{}]}', "is not from"),
        (b'{"format": "reprise-profile", "version": 2}', "version 2"),
    ],
)
def test_a_bad_baseline_is_refused_and_the_page_is_kept(command, content, message):
    Path("earlier").write_bytes(content)
    Path("page.html").write_text("kept")
    assert message in command.error("profile model.onnx --baseline earlier --html page.html")
    assert Path("page.html").read_text() == "kept"


def test_the_page_never_replaces_the_model(command):
    assert "one .html file" in command.error("profile model.onnx --html ./model.onnx")
    assert "does not exist" in command.error("profile model.onnx --html nowhere/page.html")


def test_the_page(command, known_peak):
    save_model("<b>.onnx", last="LogSoftmax")
    earlier = command.json("profile model.onnx --dim rows=64 --html page.html")
    data = command.json("profile '<b>.onnx' --dim rows=64 --baseline page.html --html page.html")
    with chromium() as page:
        problems, requests = [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path("page.html").resolve().as_uri())
        assert len(requests) == 1
        assert page.text_content("h1") == "<b>.onnx"
        assert page.locator("img, b").count() == 0
        check_table(page, data, earlier)
        check_timeline(page, data)
        check_roofline(page, data)
        assert page.screenshot(path="page.png").startswith(b"\x89PNG")

        Path("empty.html").write_text(profile.page(data | {"kernels": [], "timeline": []}))
        page.goto(Path("empty.html").resolve().as_uri())
        assert page.locator("#roof").count() == 1
        assert problems == []


def check_table(page, data, earlier):
    headings = page.locator("#kernels th").all_text_contents()

    def column(name):
        cells = page.locator(f"#kernels td:nth-child({headings.index(name) + 1})")
        return cells.all_text_contents()

    assert column("nodes") == [*(row["nodes"][0] for row in data["kernels"]), NAMES[1]]
    before = {row["operator"]: row["ms"] for row in earlier["kernels"]}
    shown = dict(zip(column("operator"), column("before"), strict=True))
    assert shown.pop("LogSoftmax") == "-"
    assert {name: float(ms) for name, ms in shown.items()} == pytest.approx(before, abs=1e-4)
    operators = ["LogSoftmax", "MatMul", "Neg", "Softmax"]
    for expected in (operators, operators[::-1]):
        page.click("#kernels th:has-text('operator') button")
        assert column("operator") == expected
    page.click("#kernels th:has-text('GB/s') button")
    fastest_first = sorted(data["kernels"], key=lambda row: -row["gbps"])
    assert column("operator") == [*(row["operator"] for row in fastest_first), "Softmax"]


def check_timeline(page, data):
    def ticks():
        return [
            float(t.split()[0]) for t in page.locator("#timeline > text").all_text_contents()[:-2]
        ]

    bars = page.locator("#timeline rect.kernel")
    assert bars.count() == len(data["kernels"])
    whole = ticks()
    page.locator("#timeline rect.kernel[data-kernel='0']").hover(force=True)
    page.mouse.wheel(0, -100)
    page.click("#zoom-in")
    page.click("#zoom-in")
    zoomed = ticks()
    assert zoomed[-1] - zoomed[0] < (whole[-1] - whole[0]) / 3
    box = page.locator("#timeline").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 900, box["y"] + 10)
    page.mouse.up()
    assert ticks()[0] < zoomed[0]
    page.click("#zoom-all")
    assert ticks() == whole


def check_roofline(page, data):
    rows = [row for row in data["kernels"] if row["flops"]]
    dots = page.locator("#roofline circle")
    places = dots.evaluate_all(
        "dots => dots.map(dot => [dot.cx.baseVal.value, dot.cy.baseVal.value])"
    )

    def order(values):
        return sorted(range(len(values)), key=values.__getitem__)

    assert order([x for x, _ in places]) == order([row["flops"] / row["bytes"] for row in rows])
    assert order([-y for _, y in places]) == order([row["tflops"] for row in rows])
    dots.first.hover()
    assert page.text_content("#detail").endswith(rows[0]["nodes"][0])
    assert page.locator("#kernels tr.chosen").count() == 1
