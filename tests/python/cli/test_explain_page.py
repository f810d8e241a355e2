"""`reprise explain`: its page in Chromium, and what it says after a failure."""

# ruff: noqa: F811
import itertools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from browser import chromium
from graphs import Graph, bools, ints, normal, weights
from onnxruntime_ep_reprise import cli
from onnxruntime_ep_reprise.cli import model
from onnxruntime_ep_reprise.cli.drawing import layout
from test_cli import command, folder  # noqa: F401

HOSTILE = "</script><img src=x onerror='window.broken = 1'><!-- PAGE_SCRIPT é 🙂"
RECTS = """rects => rects.map(rect => {
  const {x, y, width, height} = rect.getBBox();
  return [x, y, x + width, y + height];
})"""


@pytest.fixture(autouse=True)
def brief_waking(monkeypatch):
    monkeypatch.setattr(model, "_WAKING_SECONDS", 0)


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda r: r.is_navigation_request() or problems.append(r.url))
        yield page, problems


@pytest.fixture
def show(browser):
    """Opens page.html, which must ask for nothing else and raise no error."""
    page, problems = browser
    problems.clear()
    yield lambda: (page.goto(Path("page.html").resolve().as_uri()), page)[1]
    assert problems == []


def edges():
    """Between boxes that go by their sorted nodes, or by their name."""
    text = Path("page.html").read_text("utf-8")
    data = json.loads(text.split('application/json">')[1].split("</script>")[0])
    names = [
        b.get("name") or " ".join(sorted(n["name"] for n in b["nodes"])) for b in data["boxes"]
    ]
    return {(names[source], names[target]) for source, target in data["edges"]}


def find(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")
    return page.inner_text("#detail")


def chosen_is_in_sight(page):
    box, frame = (page.locator(each).bounding_box() for each in ("rect.chosen", "#graph"))
    return all(
        frame[at] <= box[at] and box[at] + box[size] <= frame[at] + frame[size]
        for at, size in (("x", "width"), ("y", "height"))
    )


def overlapping(page):
    rects = np.array(page.locator("#boxes rect").evaluate_all(RECTS))
    meets = (rects[:, None, :2] < rects[None, :, 2:]).all(axis=2)
    return np.count_nonzero(meets & meets.T) - len(rects)


def fail(capfd, line):
    status = cli.main(line.split())
    out, err = capfd.readouterr()
    assert status == 2
    (message,) = err.splitlines()
    return out, message


def test_the_page_shows_fusion_placement_and_time(command, show, monkeypatch):
    graph = Graph(
        """[product] p = MatMul(x, w) [rectify] r = Relu(p) [dropped] i = Identity(r)
           [slow] c = Sin(i) [last] s = Softmax(c) [skip] y = Add(s, r)""",
        x=normal("n", 16),
        w=weights(16, 16, fan_in=16),
    )
    graph.nodes[1].name = HOSTILE
    onnx.save(graph.proto(), "<b>.onnx")
    real = model.Session.profile_events

    def with_known_times(self):
        """The first runs, which are not to be timed, are slow."""
        events = real(self)
        for event in events:
            if facts := "duration_ns" in event["args"] and event["args"]:
                ms = 3 if "product" in facts["nodes"] else 0.5
                facts["duration_ns"] = int(ms * 1e6) * (9 if int(facts["run"]) <= 4 else 1)
            elif event["name"] == "slow_kernel_time":
                event["dur"] = 1500
        return events

    monkeypatch.setattr(model.Session, "profile_events", with_known_times)
    line = "explain '<b>.onnx' -o forceCpuNodeNames=slow --shader 0"
    data = command.json(f"{line} --html page.html --runs 2")
    assert [(sorted(g["nodes"]), g["ms"]) for g in data["groups"]] == [
        ([HOSTILE, "product"], 3),
        (["last", "skip"], 0.5),
    ]
    assert data["programs"] == command.json(line)["programs"]
    first, second = f"{HOSTILE} product", "last skip"
    expected = {("x", first), (first, "slow"), ("slow", second), (first, second), (second, "y")}
    assert edges() == expected

    page = show()
    assert page.text_content("h1") == "<b>.onnx"
    assert "5 nodes, 1 on the CPU · 2 dispatches · 5 ms in all" in page.text_content("#facts")
    assert overlapping(page) == 0
    assert {"MatMul product", "3 ms", "Sin slow"} <= {*page.locator("text").all_text_contents()}
    page.click("rect.cpu")
    assert "forceCpuNodeNames" in page.text_content("#summary")
    assert page.text_content("#time") == "1.5 ms, 30.0% of all"
    page.click("#sources button")
    assert f"Relu {HOSTILE}" in page.locator("#nodes h3").all_text_contents()
    assert "reads w float[16, 16] (weight)" in page.inner_text("#nodes")
    assert page.text_content("#detail pre") == data["programs"][0]["dispatches"][0]["shader"]
    page.click("#slowest button >> nth=2")
    assert "Softmax last" in page.inner_text("#nodes")
    assert "MatMul product" in find(page, "<IMG src")
    assert page.locator("img, b").count() == 0
    assert page.evaluate("window.broken") is None


def test_edges_pass_through_views_bodies_and_nodes_that_ort_made(command):
    graph = Graph(
        """[product] p = MatMul(x, w) [bias] q = Add(p, b) [pick] chosen = If(c) <
             then_branch = one () => (float[4, 16] v) { [negate] v = Neg(q) },
             else_branch = two () => (float[4, 16] v) { [magnitude] v = Abs(x) }>
           [turn] t = Transpose<perm = [1, 0]>(chosen) [fold] f = Reshape(t, shape)
           [last] y = Exp(f)""",
        x=normal(4, 16),
        c=bools(),
        w=weights(16, 16, fan_in=16),
        b=weights(16, fan_in=1),
        shape=ints(8, 8),
    )
    onnx.save(graph.proto(), "m.onnx")
    data = command.json("explain m.onnx -o forceCpuNodeNames=pick --html page.html --runs 1")
    (gemm,) = (node["name"] for node in data["nodes"] if node["op"] == "Gemm")
    assert gemm not in ("product", "bias")
    assert edges() == {
        ("x", gemm),
        *((source, "pick") for source in ("c", gemm, "x")),
        ("pick", "fold last turn"),
        ("fold last turn", "y"),
    }
    # On the device no dispatch names the If, which lies between two nodes that are fused.
    np.save("c.npy", np.array(True))
    command.text("explain m.onnx -i c.npy --html page.html --runs 1")
    (first,) = (target for source, target in edges() if source == "c")
    assert {gemm, "negate", "pick"} <= set(first.split())
    assert not any((target, source) in edges() for source, target in edges())


def test_a_failed_run_is_reported_as_far_as_it_got(command, capfd, show):
    np.save("index.npy", np.array([1, 800]))
    out, message = fail(capfd, "explain lookup.onnx -i index.npy --shader 7")
    assert message.startswith("reprise: cannot run lookup.onnx: node 'pick'")
    assert "Program 1: 1 dispatches" in out
    data = json.loads(fail(capfd, "explain lookup.onnx -i index.npy --json --html page.html")[0])
    assert (f"reprise: {data['error']}", data["failed_node"]) == (message, "pick")
    assert data["groups"] == [{"nodes": ["pick"], "dispatches": [0], "ms": None}]
    page = show()
    assert page.text_content("#error") == data["error"]
    assert page.locator("rect.failed.chosen").count() == 1


def test_a_model_that_is_refused_still_gets_its_reasons(command, capfd):
    out, message = fail(capfd, "explain mixed.onnx --device-only")
    assert "some nodes cannot run on the device" in message
    assert out.split("On the CPU:")[1].splitlines()[2].split()[:2] == ["spell", "Cast"]


def test_the_page_replaces_neither_an_input_nor_an_older_page_for_nothing(command):
    Path("page.html").write_text("kept")
    assert "one .html file" in command.error("explain dense.onnx --html dense.onnx")
    assert "not an ONNX model" in command.error("explain x.npy --html page.html")
    assert "no dispatch 9" in command.error("explain dense.onnx --shader 9 --html page.html")
    assert Path("page.html").read_text() == "kept"


def test_a_cycle_loses_one_edge_of_the_layering_only():
    boxes = [{"kind": "group", "nodes": []} for _ in range(4)]
    layout.arrange(boxes, [*itertools.pairwise(range(4)), (2, 1)])
    assert [box["layer"] for box in boxes] == [0, 1, 2, 3]


def save_blocks(count):
    """Five nodes each, with a residual connection and a mask that all of them read."""
    lines = (
        f"[block{n}_product] p{n} = MatMul(h{n}, w) [block{n}_mask] m{n} = Mul(p{n}, mask) "
        f"[block{n}_softmax] s{n} = Softmax(m{n}) [block{n}_out] o{n} = MatMul(s{n}, w) "
        f"[block{n}_skip] h{n + 1} = Sub(o{n}, h{n})"
        for n in range(count)
    )
    graph = Graph(" ".join(lines), h0=normal("n", 8), mask=normal(8), w=weights(8, 8, fan_in=8))
    onnx.save(graph.proto(), "m.onnx")


@pytest.mark.parametrize(
    ("blocks", "flags"), [(20, ""), pytest.param(1000, "-o fusion=0", marks=pytest.mark.full)]
)
def test_a_large_graph_can_be_searched_moved_and_zoomed(command, show, blocks, flags):
    save_blocks(blocks)
    command.text(f"explain m.onnx {flags} --html page.html --runs 1")
    page = show()
    assert f"{5 * blocks} nodes" in page.text_content("#facts")
    assert overlapping(page) == 0
    assert 0 < page.locator("#labels > svg").count() < 30

    name = f"Softmax block{blocks - 3}_softmax"
    assert name not in page.locator("text").all_text_contents()
    assert name in find(page, name.split()[1])
    assert name in page.locator("text").all_text_contents()
    assert chosen_is_in_sight(page)

    def chosen():
        return page.locator("rect.chosen").bounding_box()

    before = chosen()
    page.mouse.move(100, 500)
    page.mouse.down()
    page.mouse.move(160, 400)
    page.mouse.up()
    moved = chosen()
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((60, -100), abs=1)
    page.mouse.move(moved["x"], moved["y"])
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_function("() => view.scale > 1")
    assert (chosen()["x"], chosen()["y"]) == pytest.approx((moved["x"], moved["y"]), abs=2)

    rects = np.array(page.locator("#boxes rect").evaluate_all(RECTS))
    assert np.ptp(rects[:, [0, 2]]) < page.locator("#graph").bounding_box()["width"]
    page.click("#zoom-all")
    assert chosen_is_in_sight(page)
    assert page.locator("#labels > svg").count() == 0
    page.fill("#search", "_skip")
    assert page.text_content("#matches h2") == f"{blocks} matches"
    assert page.locator("#matches button").count() <= 51
    page.fill("#search", "no such thing")
    assert (page.inner_text("#lists"), page.locator("rect.found").count()) == (
        "Nothing matches.",
        0,
    )
