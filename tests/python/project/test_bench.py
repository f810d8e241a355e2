"""The benchmark at its smoke size, and the arithmetic of its verdicts. No time is asserted."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bench import chart, measure, operators, verdicts
from bench.contenders import Settings
from bench.operator_cases import OPERATORS
from bench.worker import Worker
from bench.workloads import SWEEP, WIDE, WORKLOADS, Case


def bench(*arguments):
    command = [sys.executable, "-m", "bench", "--smoke", "--seconds", "0.01", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)


def test_smoke_run():
    result = bench("--json", "--contenders", "reprise", "--workloads", "mlp", "gemm", "minilm")
    assert result.returncode == 0, result.stderr
    results = json.loads(result.stdout)
    assert list(results["workloads"]) == ["mlp", "gemm", "minilm"]
    for row in results["workloads"].values():
        assert row["reprise"]["error"] < 1e-4
        assert row["reprise"]["runs"] >= 3
        assert row["reprise"]["dispatches"] >= 2
    assert len(results["replay"]) == 3
    modes = results["tracing"]["tracing (minilm)"]["modes"]
    assert list(modes) == ["profiling", "asynchronous verbose", "synchronous verbose", "off"]
    assert results["tracing"]["kernel times (gemm)"]["kernels_ms"] > 0
    met = {verdict["target"]: verdict["met"] for verdict in results["verdicts"]}
    assert met["gemm computes 8 products"] is True
    assert met["mlp at most 0.09 ms"] is None


@pytest.mark.full
def test_smoke_run_of_everything_in_f16_with_dynamic_axes():
    result = bench("--contenders", "reprise", "--precision", "f16", "--dynamic")
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(f"| {name} " in result.stdout for name in WORKLOADS)


@pytest.mark.full
def test_smoke_run_of_the_sweep_the_other_forms_and_start_up():
    flags = ("--sweep", "--forms", "--start-up", "--no-tracing", "--json")
    result = bench("--contenders", "reprise", "--workloads", "resnet-1", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    results = json.loads(result.stdout)
    assert len(SWEEP) == 41
    assert all(results["workloads"][name]["reprise"]["error"] < 1e-4 for name in SWEEP)
    assert 1e-4 < results["workloads"]["resnet-1"]["f16"]["error"] < 1e-2
    assert results["workloads"]["resnet-1"]["dynamic"]["error"] < 1e-4
    assert [row["reprise"]["ms"] > 0 for row in results["start_up"].values()] == [True] * 8
    assert [row["reprise"]["growth"] > 0 for row in results["start_up_memory"].values()] == [
        True
    ] * 2


@pytest.mark.full
@pytest.mark.parametrize(("precision", "missing"), [("f32", set()), ("f16", {"ssdlite"})])
def test_smoke_run_of_the_wide_suite(precision, missing):
    flags = ("--wide", "--precision", precision, "--no-tracing", "--json")
    result = bench("--contenders", "reprise", "--workloads", "mlp", *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads(result.stdout)["workloads"]
    assert WIDE.keys() - rows.keys() == missing
    assert all("ms" in row["reprise"] for row in rows.values())


@pytest.mark.parametrize(("scale", "met"), [(0.99, True), (1.01, False)])
def test_other_forms_and_start_up_are_judged(scale, met):
    row = {"reprise": {"ms": 2}, "f16": {"ms": 2 * scale}, "dynamic": {"ms": 2.3 * scale}}
    results = {
        "contenders": {"reprise": {"device": "NVIDIA H200"}},
        "workloads": {"unet": row | {"peer": {"ms": 2 / scale}}},
        "replay": {},
        "tracing": {},
        "start_up": {
            "caches empty": {"reprise": {"ms": 400 * scale}, "peer": {"ms": 400}},
            "caches warm": {"reprise": {"ms": 280 * scale}, "peer": {"ms": 400}},
            "compiled, caches empty": {"reprise": {"ms": 280 * scale}, "peer": {"ms": 400}},
        },
        "start_up_memory": {"decoder": {"reprise": {"growth": 1.2 * scale}}},
        "precision": "f32",
        "smoke": False,
    }
    verdicts.add_ratios(results)
    assert [verdict.met for verdict in verdicts.speed(results)] == [met] * 7


@pytest.mark.parametrize(
    ("precision", "default", "graph", "slowest", "met"),
    [
        ("f16", 1, 0.9, 1, [False, False, True]),
        ("f16", 9, 1.4, 1, [True, True, True]),
        ("f32", 1.4, 0.1, 1, [True, True, True]),
        ("f32", 1.4, 9, 1.8, [True, True, False]),
    ],
)
def test_the_cuda_provider_is_judged_in_the_mode_that_counts(
    precision, default, graph, slowest, met
):
    def row(name):
        ours = slowest if name == "vae" else 1
        times = {"reprise": ours, "ort-cuda": default, "ort-cuda-graph": graph}
        return {who: {"ms": ms} for who, ms in times.items()}

    results = {
        "contenders": {"reprise": {"device": "NVIDIA H200"}},
        "workloads": {name: row(name) for name in WORKLOADS | WIDE},
        "precision": precision,
        "smoke": False,
    }
    verdicts.add_ratios(results)
    assert [verdict.met for verdict in verdicts.against_cuda(results)] == met


def test_a_failing_contender_is_reported():
    result = bench("--contenders", "reprise", "--workloads", "mlp", "--option", "limits=huge")
    assert result.returncode == 1
    assert "MISSED" in result.stdout
    assert "huge" in result.stdout


def test_a_crash_loses_one_answer():
    worker = Worker("reprise", Settings({}, None), timeout=120)
    worker.process.kill()
    assert "the process ended" in worker.receive()["problem"]
    assert "no case is loaded" in worker.call("time", 0)["problem"]
    worker.stop()


@pytest.mark.parametrize("output", [[1, 1.001], [1, np.nan], [0, 0], [[1, 1]]], ids=str)
def test_wrong_outputs_fail_the_check(output, tmp_path):
    with pytest.raises(ValueError, match="output"):
        measure.check(np.array(output), np.ones(2), Case(WORKLOADS["mlp"], tmp_path))


@pytest.mark.parametrize(
    ("device", "live_peer_ms", "ratio", "met"),
    [
        ("NVIDIA H200", 400.0, 168.9 / 40, False),
        ("NVIDIA H100 80GB HBM3", 100.0, 2.5, False),
        ("Some Other Card", 400.0, 10.0, None),
    ],
)
def test_ratios_use_the_faster_of_the_live_and_the_recorded_peer(device, live_peer_ms, ratio, met):
    row = {"reprise": {"ms": 40.0}, "peer": {"ms": 900.0}, "peer-captured": {"ms": live_peer_ms}}
    results = {
        "contenders": {"reprise": {"device": device}},
        "workloads": {"gemm": row},
        "replay": {},
        "tracing": {},
        "start_up": {},
        "precision": "f32",
        "smoke": False,
    }
    verdicts.add_ratios(results)
    assert results["geometric_mean"] == pytest.approx(ratio)
    judged = {verdict.target: verdict.met for verdict in verdicts.judge(results)}
    assert judged["gemm at most 26.5 ms"] is met
    assert judged["geometric mean of all nine at least 3.5 x"] is None


@pytest.mark.parametrize(("added", "kernels_ms", "met"), [(6.9, 28.6, True), (7.1, 28.4, False)])
def test_the_costs_of_tracing_are_judged(added, kernels_ms, met):
    modes = {"profiling": {"added_us": added}, "synchronous verbose": {"added_us": 60}}
    probe = {"modes": modes, "kernels_ms": kernels_ms, "run_ms": 30}
    assert [verdict.met for verdict in verdicts.tracing_costs("it", probe)] == [met, met]


@pytest.mark.full
@pytest.mark.parametrize(("model", "steps"), [("1b", 6), ("gpt-oss", 2)])
def test_smoke_run_of_the_language_models(tmp_path, model, steps):
    result = bench("--language-models", model, "--contenders", "reprise", "--cache", str(tmp_path))
    assert result.returncode == 0, result.stdout + result.stderr
    rows = [line for line in result.stdout.splitlines() if "matches the CPU provider" in line]
    assert [row.split("|")[3].strip() for row in rows] == ["met"] * steps


@pytest.mark.full
@pytest.mark.parametrize(
    ("words", "met", "not_judged"),
    [
        ("genai --seconds 0", 2, 2),
        ("long_prompt", 1, 2),
        ("threads --seconds 0 --workloads mlp", 0, 1),
    ],
)
def test_smoke_run_of_a_smaller_benchmark(tmp_path, words, met, not_judged):
    command = [sys.executable, "-m", *f"bench.{words}".split(), "--smoke", "--cache", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert (result.stdout.count("| met "), result.stdout.count("not judged")) == (met, not_judged)


@pytest.mark.full
def test_smoke_run_of_the_single_operators():
    command = [sys.executable, "-m", "bench.operators", "--smoke", "--seconds", "0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("not judged here") == len(OPERATORS)


@pytest.mark.full
@pytest.mark.parametrize(("mode", "rows"), [("int8", 2), ("auto", 1)])
def test_smoke_run_of_the_precisions(mode, rows):
    command = [sys.executable, "-m", "bench.precisions", mode, "--workloads", "minilm", "--smoke"]
    result = subprocess.run([*command, "--seconds", "0"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("not judged here") == rows


@pytest.mark.parametrize(
    ("ms", "error", "said"), [(0.33, 0, "met"), (0.35, 0, "MISSED"), (0.1, np.nan, "WRONG")]
)
def test_single_operators_are_judged(ms, error, said):
    row = {"ms": ms, "bound_ms": operators.bound_ms(0.1), "error": error}
    assert operators.verdict(row, judged=True) == said


def test_the_chart_has_a_bar_to_scale_for_each_workload():
    rows = {
        name: {"reprise": {"ms": 1.0}, "peer_best_ms": ratio, "ratio": ratio}
        for name, ratio in [("mlp", 8.0), ("vit", 2.0), ("gemm", None), ("unet", 3.0)]
    }
    results = {"workloads": rows, "precision": "f32", "contenders": {"reprise": {"device": "<&>"}}}
    picture = ElementTree.fromstring(chart.draw(results))
    _, first, second = (bar.get("width") for bar in picture.iterfind(".//{*}rect"))
    assert float(first) == 4 * float(second)
    assert "<&>" in "".join(picture.itertext())

    halves = {name: row | {"reprise": {"ms": 0.5}} for name, row in rows.items()}
    other = {"workloads": halves, "precision": "f16", "contenders": {"reprise": {"device": ""}}}
    both = ElementTree.fromstring(chart.draw(results, other))
    widths = [float(bar.get("width")) for bar in both.findall(".//{*}rect")[1:]]
    assert [width / widths[1] for width in widths] == pytest.approx([4, 1, 8, 2], rel=0.01)


def test_the_chart_shows_where_the_cuda_provider_is_faster():
    rows = {"vae": {"reprise": {"ms": 4.0}, "peer_best_ms": 8.0, "cuda_best_ms": 1.0}}
    results = {"workloads": rows, "precision": "f32", "contenders": {"reprise": {"device": ""}}}
    (panel,) = ElementTree.fromstring(chart.draw(results)).iterfind("{*}g")
    assert "CUDA provider" in "".join(panel.itertext())
    assert "0.25x: 4 against 1 ms" in "".join(panel.itertext())


@pytest.mark.parametrize(("scale", "met"), [(0.99, True), (1.01, False)])
@pytest.mark.parametrize(
    ("backend", "precision", "count"), [("vulkan", "f16", 6), ("opencl", "f32", 1)]
)
def test_the_other_backends_are_judged(backend, precision, count, scale, met):
    def row(name):
        ms = verdicts.VULKAN_TARGETS.get(name, 1)
        return {backend: {"ms": ms * scale}, "webgpu": {"ms": ms / 1.5}, "peer_best_ms": 7 * ms}

    results = {
        "contenders": {backend: {"device": "NVIDIA H200"}},
        "workloads": {name: row(name) for name in WORKLOADS},
        "precision": precision,
        "smoke": False,
    }
    assert [verdict.met for verdict in verdicts.judge(results)] == [True] + [met] * count


@pytest.mark.parametrize(("default", "met"), [(1.02, True), (1.04, False)])
def test_the_default_is_judged_against_the_best_backend(default, met):
    row = {"reprise": {"ms": default}, "vulkan": {"ms": 1}, "webgpu": {"ms": 2}}
    results = {"workloads": dict.fromkeys(WORKLOADS, row), "smoke": False}
    assert [verdict.met for verdict in verdicts.default_against_backends(results)] == [met]


@pytest.mark.full
def test_the_vulkan_column():
    result = bench("--json", "--contenders", "vulkan", "--workloads", "gemm", "--precision", "f16")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["workloads"]["gemm"]["vulkan"]["error"] < 1e-2
