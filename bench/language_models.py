"""Times language models with their caches on the device: `python -m bench --language-models`."""

import argparse
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench import contenders, report
from bench.contenders import CUDA, PEER, PEER_OPTIONS, REPRISE, Array, Settings
from bench.decoders import MODELS, SMOKE, GptOss, Step, reference_logits, write_model
from bench.measure import Record, relative_error, sample
from bench.verdicts import Verdict, is_reference_card
from bench.worker import Worker
from bench.workloads import TOLERANCES

BYTES_PER_MS = {"H100": 3.35e9, "H200": 4.8e9}
RECORDED_PEER_MS = {"1b decode at 511": 2.97}
# On the default backend.
MOST_MS = {"1b decode at 511": 0.55, "8b decode at 511": 2.1}
MOST_MS |= {"1b prompt of 512": 6, "8b prompt of 512": 32}
# The most that a step may cost, in steps of one token.
MOST_TOKENS = {"4 rows": 1.4, "16 rows": 2.2, "4 tokens to verify": 1.4}


def bind_step(session: Any, step: Step, graph_id: int) -> Callable[[], Array]:
    """Return a function that uploads the step's inputs, runs it and reads the logits back."""
    import onnxruntime as ort

    provider = session.get_providers()[0]
    inputs, past = step.feed()

    def on_device(array: Array) -> Any:
        if provider == PEER:
            return contenders.peer_tensor(array, PEER_OPTIONS)
        return ort.OrtValue.ortvalue_from_numpy(array, "cuda" if provider == CUDA else "webgpu", 0)

    binding, options = session.io_binding(), ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph_id))
    logits = on_device(np.zeros((step.rows, 1, step.config.vocabulary), np.float16))
    binding.bind_ortvalue_output("logits", logits)
    for name, present in step.config.cache_names():
        binding.bind_ortvalue_input(name, shared := on_device(past))
        binding.bind_ortvalue_output(present, shared)
    if provider == CUDA:  # It reads this on the host, and a CUDA graph allows no copy.
        binding.bind_cpu_input("total_sequence_length", inputs.pop("total_sequence_length"))
    # The embeddings start as zeros, so a contender that misses the upload fails the check.
    fixed = {name: on_device(array * (array.ndim == 1)) for name, array in inputs.items()}
    for name, value in fixed.items():
        binding.bind_ortvalue_input(name, value)
    hosts = [ort.OrtValue.ortvalue_from_numpy(array) for array in inputs.values()]
    result = ort.OrtValue.ortvalue_from_numpy(np.zeros(logits.shape(), np.float16))

    def run_on_cuda() -> Array:
        for name, array in inputs.items():
            fixed[name].update_inplace(array)
        session.run_with_iobinding(binding, options)
        y: Array = logits.numpy()
        return y

    def run() -> Array:
        ort.copy_tensors(hosts, list(fixed.values()))
        session.run_with_iobinding(binding, options)
        ort.copy_tensors([logits], [result])
        y: Array = result.numpy()
        return y

    return run_on_cuda if provider == CUDA else run


OURS = ("reprise", "webgpu")

# In a contender's process: the session, and each step's function.
LOADED: list[Any] = []


def load(job: tuple[str, Path, list[Step]], options: Mapping[str, str], _seconds: float) -> Record:
    """Load a model, capture each step, and return what the steps give."""
    who, model, steps = job
    LOADED.clear()
    provider, options = (REPRISE, options) if who in OURS else (PEER, PEER_OPTIONS)
    options = {**options, "enableGraphCapture": "1"}
    if who == "ort-cuda-graph":
        provider, options = CUDA, {"enable_cuda_graph": "1"}
    session = contenders.open_session(model, provider, options)
    records: list[Record] = []
    for number, step in enumerate(steps):
        LOADED.append(run := bind_step(session, step, number + 1))
        run()
        run()
        records.append({"logits": run().copy()})
        if who in OURS:
            import onnxruntime_ep_reprise as reprise

            before = reprise.stats()
            run()
            records[-1]["dispatches"] = reprise.stats()["dispatches"] - before["dispatches"]
            records[-1]["device_bytes"] = before["device_bytes"]
    contenders.finish_compiling()
    return {"steps": records}


def time_step(number: int, _options: Mapping[str, str], seconds: float) -> Record:
    """Time one of the loaded steps."""
    # The card's clocks fall while the models load.
    sample(LOADED[number], 2 * seconds)
    times = sample(LOADED[number], seconds)
    return {"ms": median(times), "min_ms": min(times), "runs": len(times)}


def measure(name: str, workers: dict[str, Worker], arguments: argparse.Namespace) -> Record:
    """Return a row for each step of one model."""
    config, scale = (SMOKE[name], 32) if arguments.smoke else (MODELS[name], 1)
    steps = {
        f"{name} decode at 511": Step(config, 511 // scale, 1),
        f"{name} decode at 4096": Step(config, 4096 // scale, 1),
        f"{name} prompt of 512": Step(config, 0, 512 // scale),
        f"{name} 4 rows": Step(config, 511 // scale, 1, rows=4),
        f"{name} 16 rows": Step(config, 511 // scale, 1, rows=16),
        f"{name} 4 tokens to verify": Step(config, 511 // scale, 4),
    }
    if isinstance(config, GptOss):  # It is timed only at decoding.
        steps = {label: step for label, step in steps.items() if "decode" in label}
    model = arguments.cache / f"llama-{name}{'-smoke' * arguments.smoke}.onnx"
    weight_bytes, exact = write_model(model, config), model
    if level := arguments.accuracy_level:
        model = model.with_stem(f"{model.stem}-level-{level}")
        write_model(model, replace(config, accuracy_level=level))
    for who, worker in workers.items():
        worker.send("probe", load, (who, model, list(steps.values())), 0)
    with ThreadPoolExecutor(1) as pool:
        references = pool.submit(reference_logits, exact, list(steps.values()))
        loaded = {who: worker.receive() for who, worker in workers.items()}
    rows: Record = {}
    for number, (label, step) in enumerate(steps.items()):
        cache_shape = config.cache_shape(step.cached + step.new, step.rows)
        cache_bytes = 4 * config.layers * int(np.prod(cache_shape))
        row = rows[label] = {"bytes": weight_bytes + cache_bytes}
        for who, worker in workers.items():
            cell = row[who] = (
                loaded[who]["steps"][number] if "steps" in loaded[who] else loaded[who]
            )
            if "logits" in cell:
                cell["error"] = relative_error(cell.pop("logits"), references.result()[number])
                cell |= worker.call("probe", time_step, number, arguments.seconds)
        print(f"{label}: {row}", file=sys.stderr, flush=True)
    return rows


def judge(results: Record, who: str) -> list[Verdict]:
    """Return the verdicts on one backend. Those on time are judged only on the reference cards."""
    judged, verdicts = is_reference_card(results), []
    for label, row in results["steps"].items():
        ours = row.get(who, {})
        right = "ms" in ours and ours["error"] < TOLERANCES["f16"]
        measured = ours.get("problem") or f"{ours['error']:.1e}"
        verdicts.append(Verdict(f"{label} matches the CPU provider", measured, right))
        if "ms" not in ours:
            continue
        peers = [row["peer-captured"]["ms"]] if "ms" in row.get("peer-captured", {}) else []
        peers += [RECORDED_PEER_MS[label]] if judged and label in RECORDED_PEER_MS else []
        if peers:
            least, ratio = (
                1 if "4096" in label else 2 if "decode" in label else 1.5,
                min(peers) / ours["ms"],
            )
            target = f"{label} at least {least:g} x the peer's speed"
            verdicts.append(Verdict(target, f"{ratio:.2f} x", ratio >= least if judged else None))
        if most := (MOST_MS if who == "reprise" else {"1b decode at 511": 1.4}).get(label):
            met = ours["ms"] <= most if judged else None
            verdicts.append(Verdict(f"{label} at most {most:g} ms", f"{ours['ms']:.3f} ms", met))
        name, _, kind = label.partition(" ")
        one = results["steps"][f"{name} decode at 511"].get(who, {})
        if kind in MOST_TOKENS and "ms" in one:
            cost, most = ours["ms"] / one["ms"], MOST_TOKENS[kind]
            target = f"{label} at most {most:g} x one token"
            verdicts.append(Verdict(target, f"{cost:.2f} x", cost <= most if judged else None))
        if label.endswith("511"):  # The first step, so the device holds nothing else yet.
            share = ours["device_bytes"] / row["bytes"]
            target = f"{label} holds at most 1.1 x weights and cache"
            verdicts.append(
                Verdict(target, f"{share:.3f} x", None if results["smoke"] else share <= 1.1)
            )
    prefix = "" if who == "reprise" else f"{who}: "
    return [replace(verdict, target=prefix + verdict.target) for verdict in verdicts]


def run(arguments: argparse.Namespace) -> Record:
    """Measure each model in processes of its own."""
    started = time.perf_counter()
    known = (*OURS, "peer-captured", "ort-cuda-graph")
    chosen = [who for who in known if who in (arguments.contenders or contenders.present())]
    settings = Settings(dict(arguments.option), arguments.peer_folder, arguments.cuda_folder)
    results: Record = {"smoke": arguments.smoke, "contenders": {}, "steps": {}}
    for name in arguments.language_models or MODELS:
        workers = {who: Worker(who, settings, arguments.timeout) for who in chosen}
        try:
            facts = results["contenders"] = {who: each.receive() for who, each in workers.items()}
            ready = {who: workers[who] for who in chosen if "problem" not in facts[who]}
            results["steps"] |= measure(name, ready, arguments) if ready else {}
        finally:
            for worker in workers.values():
                worker.stop()
    ran = [who for who in OURS if "device" in results["contenders"].get(who, {})]
    verdicts = [verdict for who in ran for verdict in judge(results, who)]
    if "reprise" in chosen and "reprise" not in ran:
        verdicts.append(Verdict("Reprise runs", "no", False))
    results["verdicts"] = [asdict(verdict) for verdict in verdicts]
    results["seconds"] = time.perf_counter() - started
    return results


def render(results: Record) -> str:
    """Return the report."""
    facts = results["contenders"]
    lines = [f"{who}: {', '.join(about.values())}" for who, about in facts.items()]
    device = facts.get("reprise", {}).get("device", "")
    peak = next((rate for card, rate in BYTES_PER_MS.items() if card in device), None)
    rows = [["median ms, host to host", *facts, "dispatches", "GB/s", "of the card's bandwidth"]]
    problems = []
    for label, row in results["steps"].items():
        ours = row.get("reprise", {})
        reads_all = "decode" in label and not isinstance(MODELS[label.split()[0]], GptOss)
        rate = row["bytes"] / ours["ms"] if "ms" in ours and reads_all else None
        rows.append(
            [
                label,
                *(report.time_text(row.get(who)) for who in facts),
                report.number(ours.get("dispatches"), "d"),
                report.number(rate and rate / 1e6, ".0f"),
                report.number(rate and peak and rate / peak, ".0%"),
            ]
        )
        problems += [
            f"{label}, {who}: {row[who]['problem']}"
            for who in facts
            if "problem" in row.get(who, {})
        ]
    lines += ["", *report.table(rows), *report.verdict_table(results["verdicts"]), "", *problems]
    return "\n".join([*lines, f"Took {results['seconds']:.0f} s."])
