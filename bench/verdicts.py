"""Judges a run's results against the project's targets."""

import math
import re
from dataclasses import dataclass
from statistics import geometric_mean

from bench.contenders import BACKENDS, CUDA_PROVIDERS
from bench.measure import Record
from bench.workloads import ONLY_F32, WIDE, WORKLOADS, gemm_width

# The other exports of a workload, and how much slower than its own each may be.
FORMS = {"f16": 1.0, "dynamic": 1.15}

# Milliseconds on the Vulkan backend, in f16 on an H100 or H200.
VULKAN_TARGETS = {"gemm": 3.5, "bert-1x128": 0.8, "bert-16x256": 7, "resnet-1": 0.9, "resnet-32": 5}


@dataclass(frozen=True)
class Verdict:
    """One target. `met` is None where this run cannot judge it."""

    target: str
    measured: str
    met: bool | None


def is_reference_card(results: Record) -> bool:
    """Tell whether the recorded times and the speed targets apply to this run."""
    devices = " ".join(
        results["contenders"].get(who, {}).get("device", "") for who in ("reprise", *BACKENDS)
    )
    return bool(re.search(r"\bH[12]00\b", devices)) and not results["smoke"]


def add_ratios(results: Record) -> None:
    """Give each workload each peer's best time and Reprise's speed-up over it."""
    # In f32 the CUDA provider counts as users get it, with no option.
    cuda_modes = CUDA_PROVIDERS if results["precision"] == "f16" else CUDA_PROVIDERS[:1]
    for name, row in results["workloads"].items():
        times = [row[peer]["ms"] for peer in ("peer", "peer-captured") if "ms" in row.get(peer, {})]
        if is_reference_card(results) and (recorded := WORKLOADS.get(name)):
            f32 = results["precision"] == "f32"
            times.append(recorded.peer_f32_ms if f32 else recorded.peer_f16_ms)
        ours = row.get("reprise", {}).get("ms")
        row["peer_best_ms"] = min(times, default=None)
        row["ratio"] = min(times) / ours if times and ours else None
        times = [row[mode]["ms"] for mode in cuda_modes if "ms" in row.get(mode, {})]
        row["cuda_best_ms"] = min(times, default=None)
        row["cuda_ratio"] = min(times) / ours if times and ours else None
    ratios = [row["ratio"] for name, row in results["workloads"].items() if name in WORKLOADS]
    results["geometric_mean"] = geometric_mean(ratios) if ratios and all(ratios) else None


def soundness(results: Record) -> list[Verdict]:
    """Return the verdicts that hold on any device."""
    cells = {name: row.get("reprise", {}) for name, row in results["workloads"].items()}
    failed = [name for name, cell in cells.items() if "ms" not in cell]
    probes = results["replay"] | results["tracing"]
    starts = results["start_up"] | results.get("start_up_memory", {})
    probes |= {name: row.get("reprise", {}) for name, row in starts.items()}
    for name, row in results["workloads"].items():
        probes |= {f"{name} ({form})": row[form] for form in FORMS if form in row}
    failed += [name for name, probe in probes.items() if "problem" in probe]
    measured = "failed: " + ", ".join(failed) if failed else f"{len(cells)} workloads"
    verdicts = [Verdict("outputs match the CPU provider", measured, not failed)]
    if "flops" in cells.get("gemm", {}):
        products = cells["gemm"]["flops"] / (2 * gemm_width(results["smoke"]) ** 3)
        verdicts.append(Verdict("gemm computes 8 products", f"{products:.2f}", products >= 8))
    overheads = {
        name: cell["slot_bytes"] / max(cell["peak_live_bytes"], 1)
        for name, cell in cells.items()
        if "slot_bytes" in cell and name in WORKLOADS
    }
    if overheads:
        worst = max(overheads, key=overheads.__getitem__)
        met = None if results["smoke"] else overheads[worst] <= 1.5
        measured = f"{overheads[worst]:.2f} ({worst})"
        verdicts.append(Verdict("slots at most 1.5 x peak live bytes", measured, met))
    return verdicts


def tracing_costs(name: str, probe: Record) -> list[Verdict]:
    """Return the verdicts on one measurement of profiling and the verbose log."""
    verdicts = []
    if "kernels_ms" in probe:
        gap = probe["kernels_ms"] / probe["run_ms"] - 1
        measured = f"{gap:+.1%} ({probe['kernels_ms']:.3f} of {probe['run_ms']:.3f} ms)"
        verdicts.append(Verdict(f"{name} sum to within 5% of a run", measured, abs(gap) <= 0.05))
    # Half a microsecond a dispatch is about what two plain sessions differ by.
    for mode, limit in (("profiling", 7), ("asynchronous verbose", 7), ("off", 0.5)):
        if row := probe.get("modes", {}).get(mode):
            target = f"{name}: {mode} adds at most {limit:g} us a dispatch"
            verdicts.append(Verdict(target, f"{row['added_us']:+.2f} us", row["added_us"] <= limit))
    return verdicts


def speed(results: Record) -> list[Verdict]:
    """Return the verdicts on time, which are judged only in f32 on the reference cards."""
    judged = is_reference_card(results) and results["precision"] == "f32"
    rows = results["workloads"]
    verdicts = []

    def add(target: str, measured: str, met: bool | None) -> None:
        verdicts.append(Verdict(target, measured, met if judged else None))

    ours = {
        name: row["reprise"]["ms"] for name, row in rows.items() if "ms" in row.get("reprise", {})
    }
    for name, ms in ours.items():
        if name in WORKLOADS and (limit := WORKLOADS[name].target_ms):
            add(f"{name} at most {limit:g} ms", f"{ms:.3f} ms", ms <= limit)
    if ratios := {name: row["ratio"] for name, row in rows.items() if row["ratio"]}:
        worst = min(ratios, key=ratios.__getitem__)
        measured = f"{ratios[worst]:.2f} x ({worst}; {len(ratios)} of {len(rows)} compared)"
        add("nothing slower than the peer", measured, ratios[worst] >= 1)
    if mean := results["geometric_mean"]:
        count = len(rows.keys() & WORKLOADS.keys())
        met = mean >= 3.5 if count == len(WORKLOADS) else None
        add("geometric mean of all nine at least 3.5 x", f"{mean:.2f} x (of {count})", met)
    for form, most in FORMS.items():
        costs = {
            n: rows[n][form]["ms"] / ms for n, ms in ours.items() if "ms" in rows[n].get(form, {})
        }
        if costs:
            worst = max(costs, key=costs.__getitem__)
            measured = f"{costs[worst]:.2f} x ({worst})"
            add(f"{form} takes at most {most:g} x the time", measured, costs[worst] <= most)
    for name, row in results["start_up"].items():
        if "ms" in row.get("reprise", {}) and "ms" in row.get("peer", {}):
            most = 0.7 if name.endswith("warm") or "compiled" in name else 1
            ratio = row["reprise"]["ms"] / row["peer"]["ms"]
            add(f"start-up at most {most} x the peer's ({name})", f"{ratio:.2f} x", ratio <= most)
    for name, row in results.get("start_up_memory", {}).items():
        if (growth := row.get("reprise", {}).get("growth")) is not None:
            add(
                f"peak memory grows by 1.2 x the weights at most ({name})",
                f"{growth:.2f} x",
                growth <= 1.2,
            )
    for name, probe in results["replay"].items():
        if "same_ms" in probe:
            cost = probe["alternating_ms"] / probe["same_ms"] - 1
            add(f"{name} costs under 10%", f"{cost:+.1%} on {probe['same_ms']:.3f} ms", cost < 0.1)
        if "extra_ms" in probe:
            measured = f"{probe['extra_ms']:+.3f} ms (worst {probe['worst_extra_ms']:+.3f})"
            add(f"{name} costs under 0.5 ms", measured, probe["extra_ms"] < 0.5)
    for name, probe in results["tracing"].items():
        for verdict in tracing_costs(name, probe):
            add(verdict.target, verdict.measured, verdict.met)
    return verdicts


def backend_verdicts(results: Record, backend: str) -> list[Verdict]:
    """Return the verdicts on a backend that is asked for by name."""
    rows = results["workloads"]
    times = {name: row[backend]["ms"] for name, row in rows.items() if "ms" in row[backend]}
    failed = [name for name in rows if name not in times]
    measured = "failed: " + ", ".join(failed) if failed else f"{len(rows)} workloads"
    verdicts = [Verdict(f"{backend}: outputs match the CPU provider", measured, not failed)]
    precision = "f16" if backend == "vulkan" else "f32"
    judged = is_reference_card(results) and results["precision"] == precision

    def add(target: str, measured: str, met: bool | None) -> None:
        verdicts.append(
            Verdict(f"{backend}, {precision}: {target}", measured, met if judged else None)
        )

    nine = {name: ms for name, ms in times.items() if name in WORKLOADS}
    if backend == "vulkan":
        for name, limit in VULKAN_TARGETS.items():
            if name in nine:
                add(f"{name} at most {limit:g} ms", f"{nine[name]:.3f} ms", nine[name] <= limit)
        ratios = [best / ms for n, ms in nine.items() if (best := rows[n]["peer_best_ms"])]
        target, least, most = "at least 7 x the peer's speed", 7.0, math.inf
    elif backend == "webgpu":
        ratios = [best / ms for n, ms in nine.items() if (best := rows[n]["peer_best_ms"])]
        target, least, most = "at least 3.5 x the peer's speed", 3.5, math.inf
    else:
        usual = {name: rows[name].get("webgpu", {}).get("ms") for name in nine}
        ratios = [ms / usual[name] for name, ms in nine.items() if usual[name]]
        target, least, most = "at most 1.5 x WebGPU's time", 0, 1.5
    if ratios:
        mean = geometric_mean(ratios)
        met = least <= mean <= most if len(ratios) == len(WORKLOADS) else None
        add(f"geometric mean of all nine {target}", f"{mean:.2f} x (of {len(ratios)})", met)
    return verdicts


def default_against_backends(results: Record) -> list[Verdict]:
    """Return the verdict on the backend that `auto` chose, if any other was timed beside it."""
    rows = [row for name, row in results["workloads"].items() if name in WORKLOADS]
    means = {
        who: geometric_mean(row[who]["ms"] for row in rows)
        for who in ("reprise", *BACKENDS)
        if rows and all("ms" in row.get(who, {}) for row in rows)
    }
    default = means.pop("reprise", None)
    if default is None or not means:
        return []
    best = min(means, key=means.__getitem__)
    cost = default / means[best] - 1
    met = cost <= 0.03 if len(rows) == len(WORKLOADS) and not results["smoke"] else None
    return [Verdict("the default within 3% of the best backend", f"{cost:+.1%} ({best})", met)]


def against_cuda(results: Record) -> list[Verdict]:
    """Return the verdicts beside ONNX Runtime's CUDA provider, if that was timed."""
    rows = results["workloads"]
    ratios = {name: row["cuda_ratio"] for name, row in rows.items() if row["cuda_ratio"]}
    judged = is_reference_card(results)
    verdicts = []
    wide = [name for name in WIDE if results["precision"] == "f32" or name not in ONLY_F32]
    for title, suite in (("all nine", list(WORKLOADS)), ("the wide suite", wide)):
        if known := [ratios[name] for name in suite if name in ratios]:
            mean = geometric_mean(known)
            met = mean >= 1.3 if judged and len(known) == len(suite) else None
            target = f"geometric mean of {title} at least 1.3 x the CUDA provider"
            verdicts.append(Verdict(target, f"{mean:.2f} x (of {len(known)})", met))
    if networks := [name for name in (*WORKLOADS, *wide) if name in ratios and name != "gemm"]:
        worst = min(networks, key=ratios.__getitem__)
        target, met = "no network under 0.8 x the CUDA provider", ratios[worst] >= 0.8
        verdicts.append(
            Verdict(target, f"{ratios[worst]:.2f} x ({worst})", met if judged else None)
        )
    return verdicts


def judge(results: Record) -> list[Verdict]:
    """Return every verdict on Reprise that the results allow."""
    contenders = results["contenders"]
    verdicts = []
    if "reprise" in contenders:
        verdicts = soundness(results) + speed(results) + against_cuda(results)
    for backend in BACKENDS:
        if backend in contenders and "problem" not in contenders[backend]:
            verdicts += backend_verdicts(results, backend)
    return verdicts + default_against_backends(results)
