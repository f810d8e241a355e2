"""The text of `reprise bench`, made from its JSON."""

from collections.abc import Iterator, Sequence

from ..report import Record, table

_COLUMNS = {
    key: key.replace("_", " ")
    for key in ("load_ms", "first_run_ms", "min_ms", "median_ms", "p90_ms", "p99_ms", "max_ms")
} | {"runs_per_second": "runs/s"}
_AGAINST = ("speed", "against the CPU")


def _figures(times: Record | None, keys: Sequence[str] = tuple(_COLUMNS)) -> list[str]:
    return [f"{times[key]:.{3 if key.endswith('_ms') else 1}f}" if times else "-" for key in keys]


def _against(row: Record, size: Record) -> tuple[str, str]:
    """The speed beside Reprise's at that size, and the check."""
    ours, times = size["times"]["reprise"], row["times"]
    speed = f"{ours['median_ms'] / times['median_ms']:.2f}x" if times else "-"
    if "matches" not in row:
        return speed, "-"
    return speed, "matches" if row["matches"] else row.get("problem") or "DIFFERS"


def times(size: Record) -> list[str]:
    rows = [(name, each["runs"], *_figures(each)) for name, each in size["times"].items()]
    return table(("provider", "runs", *_COLUMNS.values()), rows)


def providers(size: Record) -> list[str]:
    def on_cpu(row: Record) -> object:
        return "-" if row["cpu_nodes"] is None else sum(row["cpu_nodes"].values())

    return table(
        ("provider", "CPU nodes", *_COLUMNS.values(), *_AGAINST),
        [
            (row["provider"], on_cpu(row), *_figures(row["times"]), *_against(row, size))
            for row in size["providers"]
        ],
    )


def _adapter(row: Record) -> list[str]:
    return [str(row["device"][key]) for key in ("backend", "id", "name")]


def backends(size: Record) -> list[str]:
    return table(
        ("backend", "id", "name", *_COLUMNS.values(), *_AGAINST),
        [
            (*_adapter(row), *_figures(row["times"]), *_against(row, size))
            for row in size["backends"]
        ],
    )


def _contenders(size: Record) -> Iterator[tuple[str, Record]]:
    yield "reprise", size | {"times": size["times"]["reprise"]}
    if "cpu" in size["times"]:
        yield "cpu", {"times": size["times"]["cpu"]}
    for row in size.get("providers", ()):
        on_cpu = sum((row["cpu_nodes"] or {}).values())
        yield row["provider"] + f" ({on_cpu} on the CPU)" * bool(on_cpu), row
    for row in size.get("backends", ())[1:]:
        yield "reprise on " + " ".join(_adapter(row)[:2]), row


def sweep(sizes: Sequence[Record]) -> list[str]:
    """A session is loaded once for all sizes, so that time is left out."""
    keys = [key for key in _COLUMNS if key != "load_ms"]
    return table(
        ("size", "provider", *(_COLUMNS[key] for key in keys), *_AGAINST),
        [
            (size["label"], name, *_figures(row["times"], keys), *_against(row, size))
            for size in sizes
            for name, row in _contenders(size)
        ],
    )
