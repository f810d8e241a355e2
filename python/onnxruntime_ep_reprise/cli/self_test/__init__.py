"""`reprise check` without a model: every family of kernels, against the CPU provider.

The report is for strangers to read. It names no user, machine or folder.
"""

import argparse
import importlib.metadata
import platform
import re
import time

from ... import _library
from .. import model
from ..report import Record, Report, bytes_text, table
from .cases import CASES
from .worker import Worker

# Options whose values are the user's own text.
_PRIVATE_OPTIONS = ("captureFrames", "forceCpuNodeNames")
# From an absolute path's start to its file's name. Folders may have spaces and apostrophes.
_FOLDERS = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?[\\/](?:(?:[^\\/:'\"\n]|(?<=\w)'(?=\w))*[\\/])+")


def run(arguments: argparse.Namespace) -> Report:
    options = model.provider_options(arguments, explainFile="")
    device = model.chosen_device(options)
    del options["explainFile"]
    shown = {k: "..." if k in _PRIVATE_OPTIONS else v for k, v in options.items()}
    start = time.perf_counter()
    worker = Worker(arguments)
    try:
        records = [
            {"case": case.name, "type": "f16" if half else "f32"} | worker.run(case, half)
            for case in CASES
            for half in (False, True)[: 1 + case.has_half_form]
        ]
    finally:
        worker.close()
    report = _describe(worker.device or device, shown)
    report.add(_judge(records, time.perf_counter() - start))
    return report


def without_folders(text: str) -> str:
    return _FOLDERS.sub("", text)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "from a checkout"


def _describe(device: _library.Device | None, options: dict[str, str]) -> Report:
    import onnxruntime as ort

    if device:
        device = device | {"reason": without_folders(device["reason"])}
    data = {
        "reprise": _version("onnxruntime-ep-reprise"),
        "onnxruntime": ort.__version__,
        "python": platform.python_version(),
        # A kernel's own release may carry the name of a company or a machine.
        "system": " ".join(
            [platform.system(), platform.release().partition("-")[0], platform.machine()]
        ),
    }
    facts = data | {"options": " ".join(f"{k}={v}" for k, v in options.items()) or "none"}
    if device:
        matrix = "x".join(map(str, device["matrix"] or ())) or "no"
        facts |= {
            "adapter": f"{device['name']} ({device['kind']})",
            "driver": device["driver"],
            "backend": f"{device['runs_on']}, on {device['api']}. {device['reason']}".strip(),
            "features": f"f16 {'yes' if device['f16'] else 'no'}, subgroups of "
            f"{device['subgroup']}, matrix unit {matrix}"
            f", workgroup memory {bytes_text(device['workgroup_bytes'])}",
        }
    lines = [f"{name:<12} {value}" for name, value in facts.items()]
    return Report({**data, "options": options, "device": device}, lines)


def _judge(records: list[Record], seconds: float) -> Report:
    for record in records:
        record["problem"] = record["problem"] and without_folders(record["problem"])
    failed = sum(record["problem"] is not None for record in records)
    rows = [
        (
            record["case"],
            record["type"],
            "-" if record["relative_error"] is None else f"{record['relative_error']:.1e}",
            "FAILS" if record["problem"] else "ok",
            ", ".join(record["kernels"]),
        )
        for record in records
    ]
    lines = table(("case", "type", "error", "result", "kernels"), rows)
    lines += [f"{r['case']}, {r['type']}: {r['problem']}" for r in records if r["problem"]]
    verdict = f"{failed} of {len(records)} cases FAIL" if failed else f"All {len(records)} pass"
    lines += ["", f"{verdict}, in {seconds:.0f} s."]
    return Report({"cases": records, "passed": not failed, "seconds": seconds}, lines, not failed)
