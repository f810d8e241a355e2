"""A quick set of random graphs, the failures kept from longer searches, and the search itself."""

import json
import os
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import harness
from fuzz import judge as judging
from fuzz import oracle
from fuzz.case import Case, Node
from fuzz.generate import generate
from fuzz.judge import Verdict, device_operators, fused_and_unfused, judge
from fuzz.search import Search
from fuzz.shrink import shrink
from fuzz.worker import Lost, OutOfTime, Worker

KEPT = sorted((Path(__file__).parents[1] / "fuzz" / "kept").glob("*.json"))


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 360), marks=pytest.mark.full)], ids=str
)
def test_random_graphs_match_the_cpu(seeds):
    kinds = Counter()
    for seed in seeds:
        for case in fused_and_unfused(generate(seed, device_operators())):
            verdict = judge(case)
            assert not verdict.failed, f"python -m fuzz --seed {seed} --graphs 1: {verdict}"
            kinds[verdict.kind] += 1
    assert kinds["passed"] >= 0.9 * kinds.total(), kinds


@pytest.mark.parametrize("path", KEPT, ids=lambda path: path.stem)
def test_a_kept_failure_stays_fixed(path):
    assert judge(Case.from_json(path.read_text())) == Verdict("passed")


def chain(*ops, values):
    nodes = [Node(op, [f"v{i}"], [f"v{i + 1}"]) for i, op in enumerate(ops)]
    feeds = [{"v0": np.array(each, np.float32)} for each in values]
    return Case(21, nodes, {}, feeds, [f"v{len(ops)}"])


def test_tolerances_are_those_of_the_operator_tests():
    for dtype, tolerance in oracle.TOLERANCES.items():
        assert tolerance == harness.OPERATOR_TOLERANCES[dtype.name]


def test_a_seed_gives_one_case_and_json_keeps_it():
    for seed in range(8):
        case = generate(seed, device_operators())
        assert generate(seed, device_operators()).to_json() == case.to_json()
        loaded = Case.from_json(case.to_json())
        assert loaded.proto() == case.proto()
        for ours, theirs in zip(loaded.feeds, case.feeds, strict=True):
            np.testing.assert_equal(ours, theirs)


def test_a_step_is_rejected_only_after_an_inexact_value_next_to_it():
    with pytest.raises(oracle.Rejected, match="ill-conditioned"):
        oracle.evaluate(chain("Sqrt", "Floor", values=[[2, 9]]))
    assert oracle.evaluate(chain("Sqrt", "Floor", values=[[2, 10]]))["v2"].runs[0].tolist() == [
        1,
        3,
    ]
    assert oracle.evaluate(chain("Neg", "Floor", values=[[2, 9]]))["v2"].runs[0].tolist() == [
        -2,
        -9,
    ]


def test_equality_with_an_inexact_value_is_rejected_only_next_to_it():
    def case(other):
        nodes = [Node("Sqrt", ["x"], ["root"]), Node("Equal", ["root", "other"], ["y"])]
        return Case(21, nodes, {"other": np.float16([other])}, [{"x": np.float16([2])}], ["y"])

    with pytest.raises(oracle.Rejected, match="ill-conditioned"):
        oracle.evaluate(case(2**0.5))
    assert oracle.evaluate(case(1.5))["y"].runs[0].tolist() == [False]


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    def with_sinh_for_tanh(case):
        nodes = [replace(n, op="Sinh") if n.op == "Tanh" else n for n in case.nodes]
        session = oracle.cpu_session(replace(case, nodes=nodes).proto())
        return [session.run(None, feed) for feed in case.feeds], []

    monkeypatch.setattr(judging, "run_on_device", with_sinh_for_tanh)
    case = chain("Neg", "Tanh", "Abs", "Exp", values=[np.full((5, 7), 0.2), np.full((3, 7), 0.3)])
    verdict = judge(case)
    assert verdict.kind == "wrong"
    small, _ = shrink(case, verdict, judge)
    assert [node.op for node in small.nodes] == ["Tanh"]
    assert [array.shape for feed in small.feeds for array in feed.values()] == [(1, 1)]


def test_a_worker_outlives_a_crash_and_a_hang():
    worker = Worker(patience=300)
    with pytest.raises(Lost, match="ended with 3"):
        worker.call(os._exit, 3)
    assert worker.call(abs, -2) == 2
    worker.patience = 0.1
    with pytest.raises(Lost, match="no answer"):
        worker.call(time.sleep, 600)
    assert worker.process is None


def test_a_worker_gives_up_at_its_deadline():
    worker = Worker(deadline=time.monotonic())
    with pytest.raises(OutOfTime):
        worker.call(time.sleep, 600)
    assert worker.process is None


def test_a_search_writes_its_summary(tmp_path):
    Search(range(3), frozenset(["Add", "Bernoulli"]), 600, tmp_path).run(jobs=1)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["verdicts"] == {"passed": 3}
    assert summary["finished seeds"] == [[0, 2]]
    assert list(summary["nodes"]) == ["Add"]
    assert summary["no recipe"] == ["Bernoulli"]
