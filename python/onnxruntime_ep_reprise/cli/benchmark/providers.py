"""Finds ONNX Runtime's other providers, and times each in a process of its own.

A plugin cannot be unloaded, and one that crashes must not cost the figures of the others.
"""

import argparse
import importlib
import multiprocessing
import os
import pkgutil
import signal
import threading
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from ... import get_ep_name
from .. import arguments as types
from .. import inputs, model
from ..report import UsageError
from . import timing
from .sizes import Case
from .timing import Timing

_PLUGIN_PACKAGES = "onnxruntime_ep_"
_LIBRARY_SUFFIXES = (".so", ".dll", ".dylib")
# It runs no standard operator.
_AZURE = "AzureExecutionProvider"


@dataclass(frozen=True)
class Provider:
    name: str | None
    """None for a library given by its path, until it is loaded."""
    library: str | None = None

    def __str__(self) -> str:
        return self.name or str(self.library)


@dataclass(frozen=True)
class Result:
    """Of one case: either `timing` or `problem`."""

    name: str
    timing: Timing | None = None
    cpu_nodes: Mapping[str, int] | None = None
    problem: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--providers",
        type=lambda text: [name.strip() for name in text.split(",")],
        default=[],
        metavar="all|NAME,...",
        help="compare with other installed providers, such as cuda or webgpu, or with a plugin's "
        "library; implies --compare",
    )
    parser.add_argument(
        "--provider-option",
        action="append",
        default=[],
        type=types.named_text,
        metavar="PROVIDER:NAME=VALUE",
        help="an option for one of --providers; may be repeated",
    )


def _short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")


def installed() -> dict[str, Provider]:
    """Those built into ONNX Runtime, and those of packages that follow its plugin convention."""
    import onnxruntime as ort

    found = []
    for package in pkgutil.iter_modules():
        if package.name.startswith(_PLUGIN_PACKAGES) and package.name != __name__.split(".")[0]:
            try:
                plugin = importlib.import_module(package.name)
                found += [Provider(n, plugin.get_library_path()) for n in plugin.get_ep_names()]
            except Exception as error:  # Another's code may raise anything.
                warnings.warn(f"{package.name} is no usable plugin: {error}", stacklevel=1)
    found += [Provider(name) for name in ort.get_available_providers()]
    others = (each for each in found if each.name not in (get_ep_name(), _AZURE))
    return {_short(str(each)): each for each in others}


def chosen(arguments: argparse.Namespace) -> dict[Provider, dict[str, str]]:
    """Each with its options. The CPU provider is left out, since it is timed in any case."""
    known = installed() if arguments.providers else {}
    named: dict[str, Provider] = {}
    for name in arguments.providers:
        if name == "all":
            named |= known
        elif _short(name) in known:
            named[_short(name)] = known[_short(name)]
        elif name.endswith(_LIBRARY_SUFFIXES) and types.path(name).is_file():
            named[_short(name)] = Provider(None, str(types.path(name).absolute()))
        else:
            raise UsageError(
                f"{name!r} is neither a plugin's library nor one of the other providers that are "
                f"installed: {', '.join(known)}"
            )
    named.pop(_short(model.CPU), None)
    options: dict[Provider, dict[str, str]] = {provider: {} for provider in named.values()}
    for key, value in arguments.provider_option:
        name, _, option = key.rpartition(":")
        if _short(name) not in named or not option:
            raise UsageError(
                f"--provider-option {key}={value} is not PROVIDER:NAME=VALUE for one of --providers"
            )
        options[named[_short(name)]][option] = value
    return options


def measure(
    provider: Provider, options: Mapping[str, str], cases: Sequence[Case]
) -> Iterator[Result]:
    """A result for each case."""
    context = multiprocessing.get_context("spawn")
    results, child = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(provider, options, cases, child), daemon=True)
    process.start()
    child.close()
    try:
        for _ in cases:
            try:
                yield results.recv()
            except (EOFError, OSError):
                process.join()
                yield Result(str(provider), problem=f"its process ended with {process.exitcode}")
    finally:
        process.kill()
        process.join()
        results.close()


def _serve(
    provider: Provider, options: Mapping[str, str], cases: Sequence[Case], parent: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(2, 1)  # Standard output is the report's.
    name = str(provider)
    try:
        name = _register(provider, cases[0].arguments.verbose)
        session = _open(name, options, cases[0].arguments)
    except UsageError as error:
        for _ in cases:
            parent.send(Result(name, problem=str(error)))
        return
    on_cpu = dict(Counter(op for _, op in session.cpu_nodes()))
    for case in cases:
        try:
            feeds = inputs.prepare(session.inputs, case.arguments)
            parent.send(Result(name, timing.measure(session, feeds, case.arguments), on_cpu))
        except UsageError as error:
            parent.send(Result(name, cpu_nodes=on_cpu, problem=str(error)))


def _open(
    name: str, options: Mapping[str, str], arguments: argparse.Namespace
) -> model.AcceleratedSession:
    session = model.AcceleratedSession(types.changed(arguments, device_only=False), name, options)
    if not session.uses_provider():
        raise UsageError("it takes no node, so the whole model would run on the CPU")
    if arguments.device_only and (count := len(session.cpu_nodes())):
        raise UsageError(f"it leaves {count} of the nodes to the CPU, which --device-only forbids")
    return session


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _register(provider: Provider, verbose: bool) -> str:
    """Returns the provider's name."""
    if provider.library is None:
        return str(provider)
    # Microsoft's plugin would list no device where ORT sees no GPU, as in many containers.
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    import onnxruntime as ort

    model.set_log_level(verbose)
    before = {device.ep_name for device in ort.get_ep_devices()}
    with model.ort_errors(f"cannot load {provider.library}"):
        label = provider.name or Path(provider.library).stem
        ort.register_execution_provider_library(label, provider.library)
    added = [device.ep_name for device in ort.get_ep_devices() if device.ep_name not in before]
    name = provider.name or next(iter(added), None)
    if name not in added:
        raise UsageError("it finds no device")
    return str(name)
