"""List every backend and its adapters, the default first."""

import argparse

from ... import Device, _library
from .. import missing_gpu
from ..report import Report, bytes_text, table

EXAMPLE = "reprise devices --json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has none of its own."""


def run(arguments: argparse.Namespace) -> Report:
    default, backends = _library.device_report(), _library.backends()
    devices = [device for each in backends for device in each["devices"]]
    ways = [_way(device) for device in default["devices"]]
    devices.sort(key=lambda device: ways.index(_way(device)) if _way(device) in ways else len(ways))
    header = ("backend", "id", "name", "kind", "api", "f16", "matrix", "binding", "driver")
    lines = table(header, map(_row, devices)) if devices else []
    lines += [
        "auto: deviceId {id} is {name} on {runs_on}: {reason}".format_map(device)
        for device in default["devices"]
        if device["reason"]
    ]
    problems = [(each["name"], each["problem"]) for each in backends if each["problem"]]
    if default["problem"] and default["problem"] not in dict(problems).values():
        problems.append(("default", default["problem"]))
    lines += [f"{name}: {problem}" for name, problem in problems]
    data = {**default, "backends": backends, "advice": []}
    report = Report(data, lines, passed=bool(default["devices"]))

    gpu = next((device for device in devices if device["kind"] != "software"), None)
    if gpu is None:
        advice = missing_gpu.advice()
        report.add(Report({"advice": advice}, ["No GPU was found.", *advice]))
    elif _way(gpu) not in ways:
        advice = [f"The default backend finds no GPU: set REPRISE_BACKEND={gpu['backend']}."]
        report.add(Report({"advice": advice}, advice))
    return report


def _way(device: Device) -> tuple[str, ...]:
    return device["runs_on"], device["api"], device["name"]


def _row(device: Device) -> tuple[object, ...]:
    return (
        device["backend"],
        device["id"],
        device["name"],
        device["kind"],
        device["api"],
        "yes" if device["f16"] else "no",
        "x".join(map(str, device["matrix"] or ())) or "no",
        bytes_text(device["max_binding_bytes"]),
        device["driver"],
    )
