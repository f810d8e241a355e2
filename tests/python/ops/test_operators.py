"""Runs the table in operator_cases/ with static sizes, dynamic sizes and baseline limits."""

import pytest

import onnxruntime_ep_reprise as reprise
from graphs import F16, I64, Graph, normal
from harness import Session, check_dynamic, check_static
from operator_cases import elementwise, mathematics, microsoft, movement, quantization, reductions

CASES = [*elementwise.CASES, *mathematics.CASES, *movement.CASES, *reductions.CASES]
CASES += [*microsoft.CASES, *quantization.CASES]
STATIC = {"n": 7, "k": 11}
DYNAMIC = [{"n": n, "k": k} for n, k in [(70, 67), (1, 1), (0, 2), (3, 33), (70, 67)]]
TESTED_ELSEWHERE = {"Gemm", "MatMul", "Conv", "MaxPool", "AveragePool"}
TESTED_ELSEWHERE |= {"GlobalAveragePool", "GlobalMaxPool"}


def rows(cases, is_slow=lambda case: False):
    return [
        pytest.param(case, id=case.name, marks=[pytest.mark.full] if is_slow(case) else [])
        for case in cases
    ]


def has_named_axis(case):
    return any(size in STATIC for tensor in case.graph.inputs.values() for size in tensor.shape)


@pytest.mark.parametrize("case", rows(CASES))
def test_static(case):
    check_static(case.graph, STATIC, reference=case.reference())


@pytest.mark.parametrize(
    "case",
    rows(filter(has_named_axis, CASES), lambda case: case in elementwise.CASES + mathematics.CASES),
)
def test_dynamic(case):
    check_dynamic(case.graph, DYNAMIC, reference=case.reference())


def differs_at_baseline(case):
    """WebGPU's defaults have no f16, no 64-bit integers and only eight storage bindings."""
    inputs = case.graph.inputs.values()
    return len(inputs) > 6 or any(tensor.dtype in (F16, I64) for tensor in inputs)


@pytest.mark.parametrize(
    "case", rows(filter(differs_at_baseline, CASES), lambda case: case in reductions.CASES)
)
def test_baseline_limits(case):
    reference = case.reference()
    check_static(case.graph, STATIC, reference=reference, limits="baseline")


@pytest.mark.full
@pytest.mark.parametrize("case", rows(reductions.CASES))
def test_gpu_tuning(case):
    check_static(case.graph, STATIC, reference=case.reference(), tuning="gpu")


def test_operators_in_the_table_are_listed_as_supported():
    tested = {node.op_type for case in CASES for node in case.graph.nodes} | TESTED_ELSEWHERE
    # ORT turns Constant into an initializer before any provider sees it.
    assert tested - {"Constant"} <= {operator["name"] for operator in reprise.operators()}


@pytest.mark.parametrize(
    "text",
    [
        "[a] wide = Cast<to = 11>(x) [b] z = Mul(wide, wide) [c] y = Cast<to = 1>(z)",
        "[a] whole = Cast<to = 6>(x) [b] z = Cast<to = 8>(whole) [c] y = Cast<to = 1>(z)",
    ],
    ids=["double", "string"],
)
def test_types_that_stay_on_the_cpu(text):
    session = Session(Graph(f"[first] x = Exp(input) {text}", input=normal(9)), allow_cpu=True)
    session.check()
    assert {"b", "c"} <= session.cpu_nodes
    assert "first" not in session.cpu_nodes
