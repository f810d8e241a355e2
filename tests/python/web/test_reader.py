"""What the package's own ONNX reader makes of files, where ONNX Runtime does it for the plugin."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.parser import parse_model

import web_hosts
from graphs import F16, F32, Graph, constant, mlp, normal, weights
from harness import Reference, assert_close
from web_hosts import WebError, server

HEADER = '<ir_version: 10, opset_import: ["": 21, "own": 1]>'
X = {"x": np.array([1, -2, 3], F32)}


def check(host, model, feed, reference=None):
    outputs = host.session(model.SerializeToString()).run(None, feed)
    assert_close(outputs, Reference(reference or model).run(feed))


def refusal(host, model, **options):
    with pytest.raises(WebError, match=r"^Reprise cannot load the model: ") as caught:
        host.session(model if isinstance(model, bytes) else model.SerializeToString(), **options)
    return str(caught.value)


def test_functions_with_attributes_defaults_and_absent_inputs(chromium):
    model = parse_model(f"""{HEADER}
        main (float[3] x) => (float[3] a, float[3] b, float[3] c) {{
            a, same = own.Outer<slope = 0.5>(x)
            b, unused = own.Outer(same)
            c = own.Limited(x)
        }}
        <domain: "own", opset_import: ["": 21, "own": 1]>
        Outer<slope: float = 0.25>(x) => (y, z) {{
            yes = Constant<value = bool {{1}}>()
            y = If(yes) <
                then_branch = t () => (float[3] r) {{ r = own.Inner<alpha: float = @slope>(x) }},
                else_branch = e () => (float[3] s) {{ s = Neg(x) }}>
            z = Identity(x)
        }}
        <domain: "own", opset_import: ["": 21]>
        Inner<alpha>(x) => (y) {{ y = LeakyRelu<alpha: float = @alpha>(x) }}
        <domain: "own", opset_import: ["": 21]>
        Limited(x, low) => (y) {{
            high = Constant<value_float = 2.0>()
            y = Clip(x, low, high)
        }}""")
    outputs = chromium.session(model.SerializeToString()).run(None, X)
    assert [each.tolist() for each in outputs] == [[1, -1, 3], [1, -0.5, 3], [1, -2, 2]]


def test_outputs_that_no_node_makes_and_inputs_that_have_defaults(chromium):
    model = parse_model(f"""{HEADER}
        main (float[3] x, float[3] w, int64 unused) => (float[3] x, float[3] w, float[3] y)
        <float[3] w = {{4, 5, 6}}> {{ y = Add(x, w) }}""")
    check(chromium, model, X | {"unused": np.array(0)})


def test_nodes_out_of_order_and_nodes_that_nothing_needs(chromium):
    graph = mlp()
    model = graph.proto()
    model.graph.node.reverse()
    model.graph.node.append(helper.make_node("NoSuchOperator", ["x"], ["unread"]))
    check(chromium, model, graph.feed(rows=2), graph.proto())


@pytest.mark.parametrize(
    "name",
    [
        "FLOAT",
        "FLOAT16",
        "BFLOAT16",
        "DOUBLE",
        "INT8",
        "UINT8",
        "INT16",
        "INT32",
        "UINT32",
        "INT64",
        "UINT64",
        "BOOL",
    ],
)
def test_a_tensor_that_lists_its_numbers(chromium, name):
    values = [1, 0, 1] if name == "BOOL" else [7, 0, 100] if "U" in name[0] else [7, 0, -100]
    model = Graph("c = Cast<to = 1>(w) y = Add(x, c)", x=normal(3)).proto()
    model.graph.initializer.append(helper.make_tensor("w", getattr(TensorProto, name), [3], values))
    assert not model.graph.initializer[0].raw_data
    (y,) = chromium.session(model.SerializeToString()).run(None, X)
    assert y.tolist() == (X["x"] + values).tolist()


@pytest.mark.parametrize(
    "maker",
    [
        "Range(zero, three, one)",
        "Expand(one, size)",
        "Tile(unit, size)",
        "ConstantOfShape<value = int64[1] {2}>(size)",
    ],
)
def test_float64_of_as_many_values_as_constants_ask_for(chromium, maker):
    def model(count):
        return parse_model(f"""{HEADER} main (float[N] x) => (float[N] y)
            <int64 zero = {{0}}, int64 one = {{1}}, int64 three = {{{count}}},
             int64[1] unit = {{1}}, int64[1] size = {{{count}}}, double base = {{0.3}}> {{
                steps = {maker}
                [widen] wide = Cast<to = 11>(steps)
                powers = Pow(base, wide)
                narrow = Cast<to = 1>(powers)
                y = Mul(x, narrow)
            }}""")

    check(chromium, model(3), X)
    assert "node 'widen' may have more" in refusal(chromium, model(65))


def test_a_weight_that_nothing_reads_does_not_keep_its_file():
    model = Graph("y = Neg(x)", x=normal(3)).proto()
    counts = []
    with web_hosts.opened("chromium") as host:
        sessions = []
        for _ in range(3):
            sessions.append(host.session(model.SerializeToString()))
            counts.append(host.call("sessions", "stats")["handles"])
            unread = np.ones(1 << 20, F32) if len(counts) == 2 else np.ones(1, F32)
            model.graph.initializer.append(numpy_helper.from_array(unread, f"w{len(counts)}"))
    assert counts[2] - counts[1] == counts[1] - counts[0]


def test_names_stay_text(chromium):
    name = 'a "b" \\ <c> \n 模型 \0 d'
    model = Graph("y = Neg(x)", x=normal(3)).proto()
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    (y,) = chromium.session(model.SerializeToString()).run(None, {name: X["x"]})
    assert y.tolist() == [-1, 2, -3]


@pytest.mark.parametrize("external", [False, True])
def test_a_model_need_not_fit_webassemblys_memory(tmp_path, external):
    layers, width = 24, 1024
    text = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    constants = {f"w{i}": weights(width, width, fan_in=width) for i in range(layers)}
    graph = Graph(text, x0=normal("rows", width), **constants)
    onnx.save(graph.proto(), path := tmp_path / "model.onnx", save_as_external_data=external)
    with web_hosts.opened("chromium") as host:
        session = host.session(path)
        for rows in (1, 9):
            feed = graph.feed(rows=rows)
            assert_close(session.run(None, feed), Reference(graph).run(feed))
        stats = host.call("sessions", "stats")
    assert stats["wasmBytes"] < layers * width * width * 4 / 3 < stats["deviceBytes"]


@pytest.mark.full
def test_a_file_larger_than_any_array_of_the_browsers(chromium, tmp_path):
    graph = Graph("y = MatMul(x, w)", x=normal(2, 600), w=weights(600, 500, fan_in=600))
    model = graph.proto()
    (weight,) = model.graph.initializer
    offset = (4 << 30) - 600_000  # The weight lies on both sides of 4 GiB.
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek(offset)
        file.write(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "w.bin", offset)
    weight.ClearField("raw_data")
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    feed = graph.feed()
    assert_close(chromium.session(path).run(None, feed), Reference(graph).run(feed))


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("(float[3] x) => (y) { [odd] y = own.Thing(x) }", "'odd' (Thing) cannot run"),
        ("(string[3] x) => (y) { [text] y = Identity(x) }", "'text' (Identity) cannot run"),
        ("(double[3] x) => (y) { y = Neg(x) }", "'y' is float64"),
        ("(bfloat16[3] x) => (y) { y = Identity(x) }", "bf16, which a Tensor cannot hold"),
        ("(float[3] x) => (y) { [a] y = Relu<new = 1>(x) }", "does not know the attribute new"),
        ("(float[1,1,3] x) => (y) { y = Conv(x) }", "input 1 is missing"),
        ("(float[3] x, int64[3] n) => (y) { y = Add(x, n) }", "'x' is f32 and 'n' is i64"),
        ("(float[3] x) => (y) { y = Add(x, z) }", "no node, input or initializer makes 'z'"),
        ("(float[3] x) => (y) { y = Add(x, z) z = Neg(y) }", "has a cycle"),
        ("(float[3] x) => (y) { y = Neg(x) y = Abs(x) }", "'y' is defined twice"),
        ("(float[3] x) => (int64[3] y) { y = Neg(x) }", "'y' is declared with"),
        ("(float8e4m3fn[3] x) => (float[3] y) { y = Cast<to = 1>(x) }", "'x' is not a tensor of"),
    ],
)
def test_what_cannot_run_is_refused_at_load(chromium, graph, cause):
    assert cause in refusal(chromium, parse_model(f"{HEADER} main {graph}"))


def test_files_that_are_no_whole_model(chromium):
    whole = Graph("y = Add(x, w)", x=normal(1), w=constant(normal(300_000))).proto()
    data = whole.SerializeToString()
    assert "cut off" in refusal(chromium, data[: len(data) // 2])
    assert "cut off" in refusal(chromium, data[:-6])
    assert "not an ONNX model" in refusal(chromium, b"")
    assert "not an ONNX model" in refusal(chromium, b"<!doctype html><title>Not found</title>")
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
    assert "Git LFS" in refusal(chromium, pointer)
    assert "Load the .onnx file" in refusal(chromium, b"\x14\0\0\0ORTM" + bytes(32))
    whole.graph.initializer[0].dims[0] += 1
    assert "has 1200000 bytes, and needs 1200004" in refusal(chromium, whole)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"offset": "4"}, "beyond the end of 'w.bin', which has 6 bytes"),
        ({"offset": str(2**63 - 1)}, "beyond the end"),
        ({"offset": "-1"}, "has a bad offset"),
        ({"length": "2"}, "has 2 bytes, and needs 6"),
        ({"location": "../w.bin"}, "'../w.bin'. Pass that in the option externalData"),
    ],
)
def test_external_data_that_is_not_there(chromium, entries, cause):
    model = Graph("y = Add(x, w)", x=normal(3, dtype=F16), w=np.ones(3, F16)).proto()
    (tensor,) = model.graph.initializer
    files = [{"path": "w.bin", "data": server().offer(tensor.raw_data)}]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ({"location": "w.bin"} | entries).items():
        tensor.external_data.add(key=key, value=value)
    assert cause in refusal(chromium, model, externalData=files)


def with_functions(bodies):
    functions = "".join(
        f'<domain: "own", opset_import: ["": 21, "own": 1]> F{i}(x) => (y) {{ {body} }}'
        for i, body in enumerate(bodies)
    )
    return parse_model(f"{HEADER} main (float[3] x) => (y) {{ y = own.F0(x) }} {functions}")


def test_a_function_that_calls_itself(chromium):
    assert "nest more than 64 deep" in refusal(chromium, with_functions(["y = own.F0(x)"]))


def test_functions_that_multiply(chromium):
    bodies = [f"t = own.F{i}(x) y = own.F{i}(t)" for i in range(1, 41)] + ["y = Neg(x)"]
    assert "the model has more than" in refusal(chromium, with_functions(bodies))


def field(number, data):
    size, length = len(data), b""
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + data


def test_graphs_that_nest_too_deep(chromium):
    # Protobuf's own library would not write this.
    graph = b""
    for _ in range(5000):
        attribute = onnx.AttributeProto(name="then_branch", type="GRAPH").SerializeToString()
        graph = field(1, field(4, b"If") + field(5, attribute + field(6, graph)))
    opsets = onnx.ModelProto(opset_import=[helper.make_opsetid("", 21)]).SerializeToString()
    assert "nest more than 64 deep" in refusal(chromium, field(7, graph) + opsets)


def test_a_tensor_that_claims_more_than_memory_holds(chromium):
    model = Graph("y = Add(x, w)", x=normal(1)).proto()
    model.graph.initializer.append(numpy_helper.from_array(np.ones(1, F32), "w"))
    model.graph.initializer[0].dims[:] = [2**32, 2**32]
    assert "larger than 2 GiB" in refusal(chromium, model)


def test_a_long_chain_of_nodes(chromium):
    text = " ".join(f"x{i + 1} = {'Neg' if i % 2 else 'Sin'}(x{i})" for i in range(5000))
    graph = Graph(text, x0=normal("n"))
    check(chromium, graph.proto(), graph.feed(n=5))
