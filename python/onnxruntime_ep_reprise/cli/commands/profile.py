"""Show where a model's time goes: each kernel against the device's peak, transfers and the host."""

import argparse
from pathlib import Path

from .. import arguments as types
from .. import inputs, model, output_files, pages, profile_data
from ..profile_data import PARTS
from ..report import Record, Report, table

EXAMPLE = "reprise profile minilm.onnx --html new.html --baseline old.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "--runs", type=types.positive_number, default=10, help="timed runs (default 10)"
    )
    parser.add_argument(
        "--top",
        type=types.positive_number,
        default=30,
        metavar="N",
        help="print the N slowest kernels (default 30); --json and --html have all",
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page")
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="compare with an earlier --json or --html"
    )


def run(arguments: argparse.Namespace) -> Report:
    from .. import peak  # It imports onnx, which the other commands should not wait for.

    if arguments.html:
        output_files.check_destination(arguments.html, ".html", inputs.sources(arguments))
    earlier = profile_data.read(arguments.baseline) if arguments.baseline else None
    session = model.DeviceSession(arguments, profile=True)
    feeds = inputs.prepare(session.inputs, arguments)
    runs = profile_data.time_runs(session, feeds, arguments.runs)
    report = session.describe()
    del session

    profile = profile_data.summarise(runs, peak.measure(arguments))
    if earlier:
        profile_data.compare(profile, earlier)
    report.lines.append(
        "peak     {tflops:.3g} TFLOP/s and {gbps:.4g} GB/s, as measured".format(**profile["peak"])
    )
    report.add(inputs.describe(feeds))
    report.add(Report(profile, _part_lines(profile)))
    report.add(Report(lines=_kernel_lines(profile, arguments.top)))
    if arguments.html:
        with output_files.replacing(arguments.html) as partial:
            partial.write_text(page(report.data), encoding="utf-8")
        report.add(Report(lines=[f"Wrote {arguments.html}"]))
    return report


def page(profile: Record) -> str:
    return pages.fill(__package__, "profile.html", profile)


def _change(now: float, before: float | None) -> tuple[str, str]:
    if before is None:
        return "-", "new"
    return f"{before:.4f}", f"{now / before - 1:+.1%}" if before else "-"


def _part_lines(profile: Record) -> list[str]:
    baseline = profile.get("baseline")
    rows = [
        (
            part.removesuffix("_ms"),
            f"{profile[part]:.4f}",
            f"{profile[part] / (profile['run_ms'] or 1):.1%}",
            *(_change(profile[part], baseline[part]) if baseline else ()),
        )
        for part in PARTS
    ]
    header = (f"median of {profile['runs']}", "ms", "share")
    return table(header + ("before", "change") * bool(baseline), rows)


def _kernel_lines(profile: Record, top: int) -> list[str]:
    kernels, baseline = profile["kernels"], profile.get("baseline")
    if not kernels:
        return ["No kernel ran on the device."]
    total = sum(row["ms"] for row in kernels) or 1
    rows = [
        (
            f"{row['ms']:.4f}",
            f"{row['ms'] / total:.1%}",
            *(_change(row["ms"], row["baseline_ms"]) if baseline else ()),
            f"{row['calls']:g}",
            f"{row['tflops']:.3g}",
            f"{row['gbps']:.4g}",
            f"{row['peak_share']:.0%} {row['bound']}",
            row["operator"],
            f"{row['kernel']} {row['variant']}",
            row["shapes"],
            "".join(row["nodes"][:1]) + f" +{len(row['nodes']) - 1}" * (len(row["nodes"]) > 1),
        )
        for row in kernels[:top]
    ]
    header = ("ms", "share") + ("before", "change") * bool(baseline)
    header += ("calls", "TFLOP/s", "GB/s", "of peak", "operator", "kernel", "shapes", "nodes")
    lines = table(header, rows)
    gone = baseline["gone"] if baseline else []
    for what, rest in (("Kernels not shown", kernels[top:]), ("Only in the baseline", gone)):
        if rest:
            lines.append(f"{what}: {len(rest)}, taking {sum(row['ms'] for row in rest):.4f} ms")
    return lines
