"""Time the tiles for a model's products on this GPU, and keep the fastest."""

import argparse
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ... import Device, _library
from .. import arguments as types
from .. import comparison, inputs, model, progress
from ..report import Record, Report, UsageError, table
from ..tensors import Tensor

EXAMPLE = "reprise tune minilm.onnx --dim batch_size=8 --dim sequence_length=256"

_SPLITS = (1, 2, 4, 8)
# A smaller gain than this is within the noise of the timings.
_LEAST_GAIN = 0.03


@dataclass(frozen=True)
class Timing:
    """One product under one tile. The time covers all its uses in a run."""

    tile: str
    microseconds: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "--tiles",
        nargs="+",
        metavar="TILE",
        help="try these, such as 64x128x16/8x8/1/1, instead of the device's own list",
    )
    parser.add_argument(
        "--runs", type=types.positive_number, default=7, help="timed runs of each tile (default 7)"
    )
    comparison.add_tolerance(parser)
    parser.add_argument("--dry-run", action="store_true", help="keep nothing")


def run(arguments: argparse.Namespace) -> Report:
    cpu = model.open_reference(arguments)
    feeds = inputs.prepare(cpu.inputs, arguments)
    reference, _ = cpu.timed_run(feeds)
    del cpu
    usual = model.DeviceSession(arguments, tuning="auto")
    report = usual.describe()
    report.add(inputs.describe(feeds))
    device = report.data["device"]
    if device is None:
        raise UsageError("name the adapter to tune with --device")
    defaults, check = _trial(
        model.DeviceSession(arguments, profile=True, tuning="auto"),
        usual,
        feeds,
        reference,
        arguments,
    )
    if not check.passed:
        report.add(check)
        return report

    tiles = arguments.tiles or [
        f"{tile.rpartition('/')[0]}/{splits}" for tile in device["tiles"] for splits in _SPLITS
    ]
    timings: dict[str, dict[str, float]] = {product: {} for product in defaults}
    wrong, refused = [], []
    for tile in progress.over(tiles if defaults else [], "tuning", "tile"):
        try:
            session = model.DeviceSession(arguments, profile=True, tuning=tile)
        except UsageError:
            # The device's list does not know of narrower limits that the options ask for.
            if arguments.tiles:
                raise
            refused.append(tile)
            continue
        found, check = _trial(session, usual, feeds, reference, arguments)
        del session  # Its weights go before the next session's come.
        if not check.passed:
            wrong.append(tile)
            continue
        for product in found.keys() & defaults.keys():
            timings[product][found[product].tile] = found[product].microseconds

    winners = {product: winner(defaults[product], timings[product]) for product in defaults}
    report.add(_describe(defaults, winners, timings))
    report.add(Report({"refused_tiles": refused}, []))
    report.add(_keep(device, {} if arguments.dry_run else winners, wrong))
    return report


def winner(default: Timing, candidates: Mapping[str, float]) -> Timing:
    """The default, unless a candidate is clearly faster than both its timings."""
    to_beat = min(default.microseconds, candidates.get(default.tile, math.inf))
    best = min(candidates, key=candidates.__getitem__, default=None)
    if best is None or candidates[best] > to_beat * (1 - _LEAST_GAIN):
        return default
    return Timing(best, candidates[best])


def _trial(
    session: model.DeviceSession,
    usual: model.Session,
    feeds: Mapping[str, Tensor],
    reference: Mapping[str, Tensor],
    arguments: argparse.Namespace,
) -> tuple[dict[str, Timing], Report]:
    session.timed_run(feeds)
    usual.wake_clocks(feeds)
    for _ in range(arguments.runs):
        outputs, _ = session.timed_run(feeds)
    check = comparison.compare(outputs, reference, comparison.tolerance(arguments))
    return _product_timings(session.kernel_events()), check


def _product_timings(events: Sequence[Record]) -> dict[str, Timing]:
    """Medians over the runs but the first. A split product includes the dispatch that sums it."""
    tiles: dict[str, str] = {}
    times: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for event in events:
        facts = event["args"]
        if product := facts["product"]:
            if not event["name"].endswith("&split_sum"):
                tiles[product] = facts["variant"]
            if int(facts["run"]) > 1:
                times[product][facts["run"]] += int(facts["duration_ns"]) / 1e3
    return {name: Timing(tiles[name], median(runs.values())) for name, runs in times.items()}


def _describe(
    defaults: Mapping[str, Timing],
    winners: Mapping[str, Timing],
    timings: Mapping[str, Mapping[str, float]],
) -> Report:
    if not defaults:
        return Report({"products": []}, ["The model has no tiled product to tune."])
    products = [
        {
            "product": name,
            "default": default.tile,
            "default_us": default.microseconds,
            "winner": winners[name].tile,
            "winner_us": winners[name].microseconds,
            "candidates_us": timings[name],
        }
        for name, default in defaults.items()
    ]
    rows = [
        (name, old.tile, f"{old.microseconds:.1f}", new.tile, f"{new.microseconds:.1f}")
        for (name, old), new in zip(defaults.items(), winners.values(), strict=True)
    ]
    return Report({"products": products}, table(("product", "default", "µs", "winner", "µs"), rows))


def _keep(device: Device, winners: Mapping[str, Timing], wrong: list[str]) -> Report:
    lines = [f"{product} {timing.tile}" for product, timing in winners.items()]
    file = _library.keep_tuning(device["id"], lines, device["backend"]) if lines else None
    report = Report({"file": file, "wrong_tiles": wrong}, passed=not wrong)
    report.lines = [f"Kept in {file}" if file else "Nothing was kept."]
    if wrong:
        report.lines.append(f"WRONG results, so not considered: {' '.join(wrong)}")
    return report
