"""Prints results as Markdown tables."""

from bench.measure import Record
from bench.verdicts import FORMS


def table(rows: list[list[str]]) -> list[str]:
    """Align rows, the first of which is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]


def number(value: float | None, form: str) -> str:
    """Format a value that may be missing."""
    return "-" if value is None else format(value, form)


def time_text(cell: Record | None) -> str:
    """Format one contender's time."""
    return "-" if cell is None else f"{cell['ms']:.3f}" if "ms" in cell else "failed"


def workload_row(name: str, row: Record, contenders: list[str]) -> list[str]:
    """Return the cells of one workload."""
    ours = row.get("reprise", {})
    plan = ["-", "-", "-"]
    if "dispatches" in ours:
        splits = f" + {ours['splits']}" if ours["splits"] else ""
        plan = [
            f"{ours['floor_ms']:.3f}",
            f"{ours['dispatches'] - ours['splits']}{splits}",
            f"{ours['slot_bytes'] / 2**20:.2f} / {ours['peak_live_bytes'] / 2**20:.2f}",
        ]
    return [
        name,
        *(time_text(row.get(who)) for who in contenders),
        number(row["peer_best_ms"], ".3f"),
        number(row["ratio"], ".2f"),
        number(row["cuda_ratio"], ".2f"),
        number(ours.get("error"), ".1e"),
        *plan,
    ]


def tracing_table(name: str, probe: Record) -> list[str]:
    """Return what each mode of tracing costs."""
    header = [name, "ms", "plain ms", f"us added to each of {probe['dispatches']} dispatches"]
    rows = [
        [mode, f"{row['ms']:.3f}", f"{row['plain_ms']:.3f}", f"{row['added_us']:+.2f}"]
        for mode, row in probe["modes"].items()
    ]
    return table([header, *rows])


def verdict_table(verdicts: list[Record]) -> list[str]:
    """Return the verdicts after a blank line, if there are any."""
    words = {True: "met", False: "MISSED", None: "not judged here"}
    rows = [[v["target"], v["measured"], words[v["met"]]] for v in verdicts]
    return ["", *table([["target", "measured", "verdict"], *rows])] if rows else []


def render(results: Record) -> str:
    """Return the whole report."""
    lines = [f"{who}: {', '.join(facts.values())}" for who, facts in results["contenders"].items()]
    axes = "dynamic" if results["dynamic"] else "static"
    size = "smoke size, " if results["smoke"] else ""
    lines += ["", f"Median ms, host to host ({size}{results['precision']}, {axes} axes)", ""]
    ran = [who for who, facts in results["contenders"].items() if "problem" not in facts]
    rows = results["workloads"]
    ran += [form for form in FORMS if any(form in row for row in rows.values())]
    header = ["workload", *ran, "peer's best", "ratio", "over ORT's CUDA", "error"]
    header += ["H200 floor", "dispatches", "slots / live MiB"]
    lines += table([header, *(workload_row(name, row, ran) for name, row in rows.items())])
    if starts := results["start_up"]:
        starters = list(next(iter(starts.values())))
        times = ([name, *map(time_text, row.values())] for name, row in starts.items())
        lines += ["", *table([["import to first result, ms", *starters], *times])]
        growths = (
            [name, *(number(cell.get("growth"), ".2f") for cell in row.values())]
            for name, row in results["start_up_memory"].items()
        )
        lines += ["", *table([["growth of peak memory / weights", *starters], *growths])]
    for name, probe in results["tracing"].items():
        if "modes" in probe:
            lines += ["", *tracing_table(name, probe)]
    lines += verdict_table(results["verdicts"])
    cells = {
        f"{name}, {who}": row.get(who, {}) for name, row in (rows | starts).items() for who in ran
    }
    lines.append("")
    for where, cell in (cells | results["replay"] | results["tracing"]).items():
        if "problem" in cell:
            lines.append(f"{where}: {cell['problem']}")
    lines.append(f"Took {results['seconds']:.0f} s, {results['export_seconds']:.0f} s to export.")
    return "\n".join(lines)
