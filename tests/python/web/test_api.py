"""The API of onnxruntime-web, in Chromium and in Node.js. api.mjs has the calls."""

import numpy as np
import onnx
import pytest

import web_hosts
from graphs import F32, Graph, exactly, mlp, normal, weights
from harness import Reference, assert_close
from web_hosts import WebError, server

WIDTH = 7
GRAPH = mlp(WIDTH)
X = GRAPH.feed(rows=3)["x"]


def offered(graph):
    return server().offer(graph.proto().SerializeToString())


def assert_all_are(results, graph, x):
    (expected, *_) = Reference(graph).run({"x": x})
    assert results
    for values in results:
        assert_close([np.array(values, F32).reshape(expected.shape)], [expected])


@pytest.fixture(scope="module")
def url():
    return offered(GRAPH)


def test_a_model_comes_from_a_url_or_any_kind_of_bytes(host, url):
    assert_all_are(host.call("api", "everySource", url, X.tolist()), GRAPH, X)


def test_in_a_worker(chromium, url):
    assert_all_are(chromium.call("api", "inWorker", url, X.tolist()), GRAPH, X)


def test_a_model_comes_from_a_path_in_node(node, tmp_path):
    onnx.save(GRAPH.proto(), path := tmp_path / "模型 #1.onnx")
    assert node.call("api", "metadata", str(path), {})[:2] == [["x"], ["y"]]
    assert "missing.onnx" in node.call("api", "failedLoad", str(tmp_path / "missing.onnx"), {})


@pytest.mark.parametrize(("overrides", "rows"), [({}, "rows"), ({"rows": 5, "unused": 1}, 5)])
def test_metadata(chromium, overrides, rows):
    model = GRAPH.proto()
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    url = server().offer(model.SerializeToString())
    described = {"isTensor": True, "type": "float32", "shape": [rows, WIDTH]}
    assert chromium.call("api", "metadata", url, {"freeDimensionOverrides": overrides}) == [
        ["x"],
        ["y"],
        [{"name": "x", **described}],
        [{"name": "y", **described}],
    ]


def test_external_data_comes_from_a_url_a_blob_or_bytes(host, tmp_path):
    graph = Graph("y = MatMul(x, w)", x=normal("rows", 600), w=weights(600, 500, fan_in=600))
    path = tmp_path / "model.onnx"
    onnx.save(graph.proto(), path, save_as_external_data=True, location="weights.bin")
    url, data, x = server().offer(path), tmp_path / "weights.bin", graph.feed(rows=2)["x"]
    assert_all_are(
        host.call("api", "externalData", url, server().offer(data), x.tolist()), graph, x
    )
    assert "'weights.bin'. Pass that in the option" in host.call("api", "failedLoad", url, {})


def test_outputs_stay_on_the_gpu_and_their_runs_are_replayed(host):
    graph = Graph("y = Cos(x)", x=normal("rows", WIDTH))
    seen = host.call("api", "chained", offered(graph), X.tolist(), 20)
    expected = X
    for _ in range(20):
        expected = np.cos(expected)
    assert seen["location"] == "gpu-buffer"
    assert_close([np.array(seen["values"], F32)], [expected.ravel()])
    grown = {name: seen["after"][name] - count for name, count in seen["before"].items()}
    assert (grown["replays"], grown["captures"], grown["buffersCreated"]) == (10, 0, 0)


@pytest.mark.parametrize("through_env", [False, True])
def test_the_callers_own_device_and_buffers(host, url, through_env):
    assert_all_are(host.call("api", "callersDevice", url, X.tolist(), through_env), GRAPH, X)


def test_only_the_outputs_that_are_asked_for(chromium):
    graph = Graph("hidden = Neg(x) y = Exp(hidden)", outputs="hidden y", x=normal("rows", WIDTH))
    names, values = chromium.call("api", "fetches", offered(graph), X.tolist())
    assert names == ["hidden"]
    assert_all_are([values], graph, X)


def test_runs_at_once_each_get_their_own_result(host, url):
    inputs = [GRAPH.feed(rows=3)["x"] for _ in range(8)]
    results = host.call("api", "atOnce", url, [x.tolist() for x in inputs])
    for values, x in zip(results, inputs, strict=True):
        assert_all_are([values], GRAPH, x)


def test_an_input_may_be_disposed_of_once_its_run_is_asked_for(host):
    url = offered(Graph("y = Cos(x)", x=normal("rows", WIDTH)))
    values = host.call("api", "disposedEarly", url, X.tolist())
    assert_close([np.array(values, F32)], [np.cos(np.cos(X)).ravel()])


def test_an_error_of_webgpus_fails_only_the_run_that_caused_it(host):
    graph = Graph("y = Atan(x)", x=normal("rows", WIDTH))
    message, values = host.call("api", "besideABadRun", offered(graph), X.tolist())
    assert "destroyed" in message
    assert_all_are([values], graph, X)


def test_a_list_of_one_number_for_a_scalar(chromium):
    graph = Graph("y = Mul(x, rate)", x=normal(3), rate=normal())
    feed = graph.feed() | {"rate": np.array([2], F32)}
    outputs = chromium.session(graph.proto().SerializeToString()).run(None, feed)
    assert_close(outputs, Reference(graph).run(feed))


def test_a_bad_run_gets_a_sentence_and_spoils_nothing(host, url):
    causes = {
        "missing": "input 'x' is missing",
        "unknown": "has no input 'z', only x",
        "notATensor": "'x' is no Tensor",
        "type": "'x' is int32, and the model needs float32",
        "shape": "has the shape [1,2], and the model needs [rows,7]",
        "disposed": "has been disposed",
        "detached": "has 0 bytes, and its shape needs 84",
        "destroyed": "destroyed",
        "small": "GPUBuffer of 84 bytes, and needs 96",
        "usage": "needs the usage STORAGE",
        "outputShape": "'y' has the shape [3,7], and its tensor [1,1]",
        "bufferShape": "has the shape [1,1], and the result has [3,7]",
        "released": "has been released",
    }
    seen = host.call("api", "badRuns", url, X.tolist())
    assert set(seen["messages"]) == set(causes)
    for name, message in seen["messages"].items():
        assert causes[name] in message
    assert_all_are([seen["afterwards"]], GRAPH, X)


def test_an_index_out_of_range_names_its_node(chromium):
    graph = Graph(
        "i = Cast<to = 7>(x) [pick] y = Gather(table, i)", x=exactly([1]), table=np.ones(3, F32)
    )
    session = chromium.session(graph.proto().SerializeToString())
    with pytest.raises(WebError, match=r"'pick'.*index 9 is out of range"):
        session.run(None, {"x": np.array([9], F32)})
    assert session.run(None, graph.feed()) == [1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"freeDimensionOverrides": {"rows": -1}}, "'rows' in freeDimensionOverrides"),
        ({"preferredOutputLocation": "ml-tensor"}, "cannot go to 'ml-tensor'"),
        ({"externalData": [{"path": "a", "data": 3}]}, "no URL, Blob or array"),
        ({"externalData": ["/nowhere.bin"]}, "/nowhere.bin: the server answered 404"),
        ({"extra": {"reprise": {"fussion": 0}}}, "The nearest is fusion"),
        ({"extra": {"reprise": {"explainFile": "a"}}}, "needs a file system"),
    ],
)
def test_a_bad_option(chromium, url, options, cause):
    assert cause in chromium.call("api", "failedLoad", url, options)


def test_a_page_in_place_of_the_model(chromium):
    assert "answered with a web page" in chromium.call("api", "failedLoad", server().url, {})


def test_a_model_that_is_served_as_a_page(host):
    server().blobs["/model.html"] = GRAPH.proto().SerializeToString()
    assert host.call("api", "metadata", server().url + "/model.html", {})[:2] == [["x"], ["y"]]


def test_a_type_that_no_tensor_holds_on_the_gpu(chromium):
    url = offered(Graph("y = Cast<to = 3>(x)", x=normal(3)))
    message = chromium.call("api", "failedLoad", url, {"preferredOutputLocation": "gpu-buffer"})
    assert "output 'y' is int8" in message


@pytest.mark.full
def test_large_inputs_of_any_length_run_after_run(host):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        main (uint8[N] x) => (y) { wide = Cast<to = 6>(x) y = ReduceSum(wide) }""")
    counts = [5_000_003, 5_000_003, 5_000_002, 5_000_000, 5_000_001, 7, 5_000_003]
    url = server().offer(model.SerializeToString())
    sums, staged = host.call("api", "sumsOfBytes", url, counts)
    assert sums == [count * (run + 1) for run, count in enumerate(counts)]
    assert staged > 0


@pytest.mark.parametrize(("device", "is_large"), [("nvidia-h200", True), ("nvidia-t4", False)])
def test_the_compiler_is_told_the_model_of_the_gpu(node, device, is_large):
    graph = Graph("y = MatMul(x, w)", x=normal(197, 768), w=weights(768, 2304, fan_in=768))
    url, info = offered(graph), {"vendor": "nvidia", "device": device}
    known = node.call("api", "shadersOn", url, info, {"tuning": "gpu"})
    assert (node.call("api", "shadersOn", url, info, {}) == known) == is_large


def test_without_webgpu(url):
    with web_hosts.opened("chromium") as host:
        assert "Reprise needs WebGPU" in host.call("api", "withoutWebGpu", url)


def test_a_lost_device_rejects_its_runs_and_a_new_session_works(host, url):
    seen = host.call("api", "lostDevice", url, X.tolist())
    assert all("device was lost" in message for message in seen["messages"])
    assert_all_are([seen["values"]], GRAPH, X)


def test_profiling(host, url):
    seen = host.call("api", "profiled", url, X.tolist())
    assert [each["kernelName"] for each in seen["kernels"]] == ["first", "second"] * 3
    assert all(each["endTime"] >= each["startTime"] > 0 for each in seen["kernels"])
    assert [event["args"]["replayed"] for event in seen["trace"]] == ["false"] * 2 + ["true"] * 4


@pytest.mark.parametrize("location", ["cpu", "gpu-buffer"])
@pytest.mark.parametrize(("sessions", "runs"), [(1, 1000), (100, 2)])
def test_memory_stays_flat(chromium, url, sessions, runs, location):
    early, late = chromium.call("api", "growth", url, WIDTH, sessions, runs, location)
    assert late["submits"] - early["submits"] == 0.9 * sessions * runs
    for name in ("wasmBytes", "deviceBytes", "handles", "buffers"):
        assert late[name] <= early[name], name
    # malloc may hand out a block with some bytes to spare. A leak would take 16 each time.
    assert late["heapBytes"] - early["heapBytes"] < max(sessions, runs)
