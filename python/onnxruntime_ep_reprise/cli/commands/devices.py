"""List the adapters that Reprise can use, the default first."""

import argparse

from ... import _library
from .. import missing_gpu
from ..report import Report, bytes_text, table

EXAMPLE = "reprise devices --json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has none of its own."""


def run(arguments: argparse.Namespace) -> Report:
    found = _library.device_report()
    rows = [
        (
            device["id"],
            device["name"],
            device["kind"],
            device["api"],
            "yes" if device["f16"] else "no",
            bytes_text(device["max_binding_bytes"]),
            device["driver"],
        )
        for device in found["devices"]
    ]
    lines = table(("id", "name", "kind", "api", "f16", "binding", "driver"), rows) if rows else []
    if found["problem"] or not rows:
        lines.append(found["problem"] or "no adapter was found")
    report = Report({**found, "advice": []}, lines, passed=bool(rows))
    if all(device["kind"] == "software" for device in found["devices"]):
        advice = missing_gpu.advice()
        report.add(Report({"advice": advice}, ["No GPU was found.", *advice]))
    return report
