"""MoE and QMoE, against their definition in NumPy and against the CPU provider."""

import numpy as np
import pytest

from graphs import F16, F32, U8, Graph, constant, integers, normal, uniform, weights
from harness import ORT_ERRORS, Reference, Session, assert_close, assert_model_close

EXPERTS, WIDTH, INNER = 5, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "normalize_routing_weights": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
MOE_INPUTS = "x logits w1 b1 w2 b2 w3 b3"
QMOE_INPUTS = "x logits w1 s1 b1 w2 s2 b2 w3 s3 b3 z1 z2 z3 mixing"


def fields(packed, bits, count):
    shifts = np.arange(0, 8, bits, dtype=U8)
    return (packed[..., None] >> shifts & 2**bits - 1).reshape(*packed.shape[:-1], -1)[..., :count]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def gelu(x):
    return x * sigmoid(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu2": lambda x: np.maximum(x, 0) ** 2,
    "silu": lambda x: x * sigmoid(x),
    "gelu": gelu,
    "geglu": gelu,
    "identity": lambda x: x,
}


class Case:
    """`has` names the optional inputs: b for biases, z for zero points, 3 for fc3, m for mixing."""

    def __init__(self, has="", bits=None, block=0, dtype=F32, **attributes):
        self.bits, self.block, self.attributes = bits, block, {"k": 2} | attributes
        tensors = {"x": normal("tokens", WIDTH, dtype=dtype)}
        tensors["logits"] = normal("tokens", EXPERTS, dtype=dtype)
        if "m" in has:
            tensors["mixing"] = uniform(0.1, 1, "tokens", EXPERTS, dtype=dtype)
        first = INNER * (2 if attributes.get("swiglu_fusion") else 1)
        shapes = [(first, WIDTH), (WIDTH, INNER), (INNER, WIDTH)][: 3 if "3" in has else 2]
        for n, (rows, depth) in enumerate(shapes, 1):
            if "b" in has:
                tensors[f"b{n}"] = constant(normal(EXPERTS, rows, dtype=dtype, std=0.3))
            if not bits:
                tensors[f"w{n}"] = weights(EXPERTS, rows, depth, fan_in=depth, dtype=dtype)
                continue
            shape = (EXPERTS, rows, depth // block) if block else (EXPERTS, rows)
            tensors[f"w{n}"] = constant(
                integers(0, 256, EXPERTS, rows, depth * bits // 8, dtype=U8)
            )
            tensors[f"s{n}"] = constant(uniform(0.2 / 2**bits, 0.5 / 2**bits, *shape, dtype=dtype))
            if "z" in has:
                packed = (*shape[:-1], -(-shape[-1] * bits // 8))
                tensors[f"z{n}"] = constant(integers(0, 256, *packed, dtype=U8))
        written = self.attributes | ({"expert_weight_bits": bits} if bits else {})
        written |= {"block_size": block} if block else {}
        text = ", ".join(f"{key} = {value!r}".replace("'", '"') for key, value in written.items())
        names = (QMOE_INPUTS if bits else MOE_INPUTS).split()
        inputs = ", ".join(name if name in tensors else '""' for name in names)
        self.graph = Graph(
            f"y = com.microsoft.{'QMoE' if bits else 'MoE'}<{text}>({inputs})", **tensors
        )

    def project(self, n, expert, x):
        given = {
            name[0]: each[expert] for name, each in self.graph.constants.items() if name[1] == n
        }
        matrix = given["w"]
        if self.bits:
            scales, zeros = given["s"].astype(float), 2 ** (self.bits - 1)
            if "z" in given:
                zeros = fields(given["z"], self.bits, scales.shape[-1]).reshape(len(matrix), -1, 1)
            scales = scales.reshape(len(matrix), -1, 1)
            levels = fields(matrix, self.bits, len(x)).reshape(*scales.shape[:2], -1).astype(float)
            matrix = ((levels - zeros) * scales).reshape(len(matrix), -1)
        return matrix.astype(float) @ x + given.get("b", 0)

    def expert(self, number, x):
        given = self.attributes.get
        gate = self.project("1", number, x)
        linear = self.project("3", number, x) if "w3" in self.graph.constants else 1
        if fusion := given("swiglu_fusion"):
            gate, linear = (gate[::2], gate[1::2]) if fusion == 1 else np.split(gate, 2)
        if (name := given("activation_type", "relu")) != "swiglu":
            return self.project("2", number, ACTIVATIONS[name](gate) * linear)
        limit = given("swiglu_limit", np.inf)
        before, after = (
            (np.inf, limit) if given("swiglu_limit_after_activation") else (limit, np.inf)
        )
        gate = np.minimum(gate, before)
        gate = np.minimum(gate * sigmoid(given("activation_alpha", 1) * gate), after)
        linear = np.clip(linear, -limit, limit) + given("activation_beta", 0)
        return self.project("2", number, gate * linear)

    def run(self, feed):
        y = np.zeros(feed["x"].shape)
        for token, logits in enumerate(feed["logits"].astype(float)):
            chosen = np.argsort(-logits, kind="stable")[: self.attributes["k"]]
            shares = (feed["mixing"][token] if "mixing" in feed else softmax(logits))[chosen]
            if self.attributes.get("normalize_routing_weights"):
                shares = shares / shares.sum()
            for number, share in zip(chosen, shares, strict=True):
                y[token] += share * self.expert(number, feed["x"][token].astype(float))
        return [y if feed["x"].dtype == F16 else y.astype(F32)]

    def session(self, **options):
        return Session(self.graph, reference=self, **options)


# The CPU provider has these, in f32 activations.
ON_CPU = {
    "relu": Case("b", k=1),
    "gelu": Case(activation_type="gelu", k=EXPERTS),
    "gpt-oss": Case("b", **GPT_OSS),
    "4 bits": Case("b", 4, 32, **GPT_OSS),
    "4 bits, zero points": Case("z", 4, 16, **SWIGLU),
    "4 bits by column": Case("", 4, **SWIGLU),
    "mixing weights": Case("m", 4, 32, **SWIGLU),
}
CASES = ON_CPU | {
    "mixtral": Case("3b", activation_type="silu", normalize_routing_weights=1),
    "three matrices": Case("3zm", 8, 32, activation_type="swiglu", k=3),
    "halves": Case("z", 2, **SWIGLU | {"swiglu_fusion": 2, "activation_type": "geglu"}),
    "limit after": Case(**GPT_OSS, swiglu_limit_after_activation=1),
    "squared": Case(activation_type="relu2"),
    "identity": Case(activation_type="identity"),
}


@pytest.mark.parametrize("name", ON_CPU)
def test_the_definition_is_the_cpu_providers(name):
    case = ON_CPU[name]
    feed = case.graph.feed(tokens=9)
    assert_close(case.run(feed), Reference(case.graph).run(feed))


@pytest.mark.sampled
@pytest.mark.parametrize("name", CASES)
def test_a_few_tokens(name):
    session = CASES[name].session()
    for tokens in 3, 8:
        session.check(tokens=tokens)


@pytest.mark.sampled
@pytest.mark.parametrize("name", ["gpt-oss", "4 bits, zero points", "three matrices"])
def test_a_prompt_is_sorted_by_expert(name):
    session = CASES[name].session()
    feed = CASES[name].graph.feed(tokens=60)
    session.check(feed)
    # No token wants the first expert or the last, and then all want the same ones.
    feed["logits"][:, [0, -1]] -= 50
    session.check(feed)
    feed["logits"][:] = feed["logits"][0]
    session.check(feed)
    assert len(session.programs) == 1


@pytest.mark.parametrize("tokens", [0, 1, 700])
def test_other_numbers_of_tokens(tokens):
    CASES["4 bits"].session().check(tokens=tokens)


@pytest.mark.sampled
@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("tokens", [2, 40])
def test_f16(bits, tokens):
    case = Case("b", bits, 32 if bits else 0, F16, **SWIGLU)
    feed = case.graph.feed(tokens=tokens)
    assert_model_close(case.session().run(feed), case.run(feed))


@pytest.mark.parametrize("tokens", [2, 40])
def test_an_expert_that_is_not_chosen_has_no_part_in_the_result(tokens):
    case = Case("b", **SWIGLU)
    case.graph.constants["w1"][-1] = np.nan
    feed = case.graph.feed(tokens=tokens)
    feed["logits"][:, -1] = -50
    assert np.isfinite(case.session().check(feed)[0]).all()


@pytest.mark.parametrize("name", ["gpt-oss", "4 bits, zero points"])
def test_the_chosen_matrices_are_read_where_they_lie(name):
    session = CASES[name].session(limits="device")
    session.check(tokens=1)
    assert session.kernels == ["merge", "softmax", "matvec", "map", "matvec", "reduce"]


def test_logits_that_are_not_numbers_spoil_only_their_token():
    case = CASES["4 bits"]
    feed = case.graph.feed(tokens=20)
    (expected,) = case.run(feed)
    feed["logits"][3] = np.nan
    (y,) = case.session().run(feed)
    assert_close([np.delete(y, 3, 0)], [np.delete(expected, 3, 0)])


def test_weights_in_the_shape_of_cudas_packing_are_declined():
    case = Case("", 4, 32, **SWIGLU)
    case.graph.constants["w2"] = case.graph.constants["w2"].reshape(EXPERTS, INNER, WIDTH // 2)
    (node,) = case.session(allow_cpu=True).placement.values()
    assert "qmoe_weights_prepacked=0" in node["reason"]


def test_more_choices_than_experts_are_refused():
    case = Case(k=EXPERTS + 1)
    with pytest.raises(ORT_ERRORS, match="k is 6, and there are 5 experts"):
        case.session().run(case.graph.feed(tokens=2))


@pytest.mark.parametrize(
    ("name", "message"),
    [("w1", "fc1_experts_weights must have the shape"), ("s2", "fc2_scales do not fit")],
)
def test_weights_for_fewer_experts_are_refused(name, message):
    case = Case("", 4, 32, **SWIGLU)
    case.graph.constants[name] = case.graph.constants[name][:-1]
    with pytest.raises(ORT_ERRORS, match=message):
        case.session().run(case.graph.feed(tokens=2))
