"""Turns the events of ONNX Runtime's profile into the figures of `reprise profile`."""

import json
import math
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from .. import get_ep_name
from . import model, progress
from .report import Record, UsageError
from .tensors import Tensor

Span = tuple[float, float]

FORMAT = {"format": "reprise-profile", "version": 1}
PARTS = ("run_ms", "kernels_ms", "transfers_ms", "host_ms")

_WARM_UP_RUNS = 3
_PAGE_DATA = re.compile(r'<script id="profile" type="application/json">(.*?)</script>', re.DOTALL)


@dataclass
class Run:
    whole: Record
    kernels: list[Record] = field(default_factory=list)
    others: list[Record] = field(default_factory=list)


def split_runs(events: Sequence[Record]) -> list[Run]:
    runs = [Run(event) for event in events if event["name"] == "model_run"]
    starts = [run.whole["ts"] for run in runs]
    for event in events:
        if (position := bisect_right(starts, event["ts"])) > 0:
            run = runs[position - 1]
            (run.kernels if "duration_ns" in event["args"] else run.others).append(event)
    return runs


def time_runs(
    session: model.Session, feeds: Mapping[str, Tensor], count: int, earlier: int = 0
) -> list[Run]:
    """Ends the profile of a session that has made `earlier` runs."""
    for _ in range(_WARM_UP_RUNS):
        session.timed_run(feeds)
    untimed = earlier + _WARM_UP_RUNS + session.wake_clocks(feeds)
    for _ in progress.over(range(count), "timing", "run"):
        session.timed_run(feeds)
    runs = split_runs(session.profile_events())[untimed:]
    if len(runs) != count:
        raise UsageError("ONNX Runtime's profile cannot hold so many events: use fewer --runs")
    return runs


def _span(event: Record) -> Span:
    length = int(event["args"].get("duration_ns", 1000 * event["dur"])) / 1000
    return event["ts"], event["ts"] + length


def _covered(spans: Iterable[Span]) -> float:
    """The length of their union."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _host_spans(run: Run) -> Iterator[tuple[str, str, Span]]:
    """ONNX Runtime copies inputs before its first node, and outputs after its last."""
    start, end = _span(run.whole)
    nodes = [event for event in run.others if "op_name" in event["args"]]
    if not nodes:
        return
    yield "transfer", "inputs", (start, min(event["ts"] for event in nodes))
    for event in nodes:
        facts, name = event["args"], event["name"].removesuffix("_kernel_time")
        if facts["op_name"].startswith("Memcpy"):
            yield "transfer", facts["op_name"], _span(event)
        elif facts.get("provider") == get_ep_name():
            yield "host", "submitting", _span(event)
        else:
            yield "host", f"{name} ({facts['op_name']}, on the CPU)", _span(event)
    yield "transfer", "waiting for outputs", (max(_span(event)[1] for event in nodes), end)


def _identity(event: Record) -> tuple[Any, ...]:
    facts = event["args"]
    _, operator, kernel = event["name"].rsplit("&", 2)
    return tuple(facts["nodes"]), operator, kernel, facts["variant"], facts["shapes"]


def _kernel_rows(runs: Sequence[Run], peak: Mapping[str, float]) -> dict[Any, Record]:
    """A row for each kernel, with its medians over the runs. A loop calls one many times."""
    sums: dict[Any, list[Counter[str]]] = defaultdict(lambda: [Counter() for _ in runs])
    for number, run in enumerate(runs):
        for event in run.kernels:
            work = {key: int(event["args"][key]) for key in ("duration_ns", "flops", "bytes")}
            sums[_identity(event)][number].update(work, calls=1)
    rows = {}
    for identity, each in sums.items():
        nodes, operator, kernel, variant, shapes = identity
        calls, ns, flops, moved = (
            median(run[key] for run in each) for key in ("calls", "duration_ns", "flops", "bytes")
        )
        tflops, gbps = flops / max(ns, 1) / 1e3, moved / max(ns, 1)
        shares = {"compute": tflops / peak["tflops"], "memory": gbps / peak["gbps"]}
        bound = max(shares, key=shares.__getitem__)
        rows[identity] = {
            "nodes": list(nodes),
            "operator": operator,
            "kernel": kernel,
            "variant": variant,
            "shapes": shapes,
            "calls": calls,
            "ms": ns / 1e6,
            "flops": flops,
            "bytes": moved,
            "tflops": tflops,
            "gbps": gbps,
            "bound": bound,
            "peak_share": shares[bound],
        }
    return dict(sorted(rows.items(), key=lambda item: -item[1]["ms"]))


def summarise(runs: Sequence[Run], peak: Mapping[str, float]) -> Record:
    """The parts of a run, and the timeline, are those of the run with the median time."""
    rows = _kernel_rows(runs, peak)
    positions = {identity: position for position, identity in enumerate(rows)}
    run = sorted(runs, key=lambda run: run.whole["dur"])[(len(runs) - 1) // 2]
    start, end = _span(run.whole)
    host = list(_host_spans(run))
    kernels = [_span(event) for event in run.kernels]
    busy = _covered(kernels)
    transfers = _covered(kernels + [span for kind, _, span in host if kind == "transfer"]) - busy
    parts = (end - start, busy, transfers, max(end - start - busy - transfers, 0))

    def bar(kind: str, span: Span, **more: object) -> Record:
        return {"kind": kind, "start_us": span[0] - start, "us": span[1] - span[0], **more}

    timeline = [bar(kind, span, name=name) for kind, name, span in host]
    timeline += [bar("kernel", _span(e), kernel=positions[_identity(e)]) for e in run.kernels]
    return {
        **FORMAT,
        "runs": len(runs),
        **{name: us / 1e3 for name, us in zip(PARTS, parts, strict=True)},
        "peak": dict(peak),
        "kernels": list(rows.values()),
        "timeline": timeline,
    }


def _match_key(row: Record) -> tuple[str, ...]:
    """What stays the same when the sizes, the tile or the fusion change."""
    return *row["nodes"][:1], row["operator"], row["kernel"]


def read(path: Path) -> Record:
    """Reads what comparing needs from an earlier --json or --html."""
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        page = None if text.lstrip().startswith("{") else _PAGE_DATA.search(text)
        data = json.loads(page[1] if page else text)
        if data["format"] != FORMAT["format"]:
            raise ValueError
        if data["version"] != FORMAT["version"]:
            raise UsageError(
                f"{path} has version {data['version']!r} of the format, and this Reprise reads "
                f"version {FORMAT['version']}"
            )
        kernels = [
            {key: str(row[key]) for key in ("operator", "kernel", "variant", "shapes")}
            | {"nodes": [str(name) for name in row["nodes"]], "ms": _time(row["ms"])}
            for row in data["kernels"]
        ]
        parts = {name: _time(data[name]) for name in PARTS}
        return {"file": str(path), "model": str(data["model"]), **parts, "kernels": kernels}
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is not from `reprise profile --json` or `--html`") from error


def _time(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(value)
    return float(value)


def compare(profile: Record, earlier: Record) -> None:
    """Gives each kernel its earlier time, or None, and lists the earlier kernels that are gone."""
    unmatched: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    for row in earlier["kernels"]:
        unmatched[_match_key(row)].append(row)
    for row in profile["kernels"]:
        alike = unmatched[_match_key(row)]
        alike.sort(key=lambda other: other["shapes"] != row["shapes"])
        row["baseline_ms"] = alike.pop(0)["ms"] if alike else None
    profile["baseline"] = {key: earlier[key] for key in ("file", "model", *PARTS)}
    profile["baseline"]["gone"] = [row for rows in unmatched.values() for row in rows]
