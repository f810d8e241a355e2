"""Opens a model through ONNX Runtime, and turns ORT's failures into one line."""

import argparse
import contextlib
import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import Device, _library, get_ep_name, register
from .._interrupt import scratch_folder
from . import arguments as types
from . import model_files, progress
from .report import Record, Report, UsageError
from .tensors import Declared, Tensor

_CPU = "CPUExecutionProvider"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_LOG_WARNINGS, _LOG_FATAL = 2, 4
_WAKING_SECONDS = 0.5

# What ORT puts around a message that tells a user nothing: its status code, the place in its own
# source, and the name that it made up for the provider's subgraph.
_ORT_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|\S+\.(?:cc|cpp|h):\d+ [^(\n]*\([^\n]*?\)(?: const)? "
    rf"|Non-zero status code returned while running {get_ep_name()}.*? Status Message: "
)


def add_arguments(parser: argparse.ArgumentParser, needs_model: bool = True) -> None:
    parser.add_argument(
        "model",
        nargs=None if needs_model else "?",
        help="an .onnx file, its folder, or a Hugging Face repository: OWNER/NAME, or "
        "hf://OWNER/NAME[@REVISION]/FILE",
    )
    group = parser.add_argument_group("provider")
    group.add_argument(
        "--device",
        type=types.whole_number,
        metavar="ID",
        help="an id from `reprise devices`, within the backend",
    )
    group.add_argument(
        "-o",
        "--option",
        action="append",
        default=[],
        type=types.named_text,
        metavar="NAME=VALUE",
        help="a provider option; may be repeated",
    )
    group.add_argument(
        "--device-only", action="store_true", help="fail if any node would run on the CPU"
    )
    group.add_argument("--verbose", action="store_true", help="show ONNX Runtime's warnings")


@contextlib.contextmanager
def _ort_errors(doing: str, cause: Callable[[], str | None] = lambda: None) -> Iterator[None]:
    """`cause` may know better than ORT."""
    try:
        yield
    except Exception as error:  # ORT's exceptions share no narrower base.
        raise UsageError(cause() or f"{doing}: {_clean(error)}") from error


def _clean(error: Exception) -> str:
    if "fallback to CPU EP has been explicitly disabled" in str(error):
        return "some nodes cannot run on the device; `reprise explain` says which and why"
    return _ORT_NOISE.sub("", str(error)).rstrip()


class Session:
    """A model loaded with one provider. ORT's retry on the CPU after a failure is off."""

    def __init__(
        self,
        arguments: argparse.Namespace,
        provider: str,
        options: Mapping[str, str],
        config: Mapping[str, str],
        profile: bool = False,
        content: bytes | None = None,
        optimise: bool = True,
    ) -> None:
        """`content` takes the place of the model's file, and shares its external data."""
        import onnxruntime as ort

        self.path: Path = arguments.model
        self._where = "" if provider == get_ep_name() else " on the CPU provider"
        self._has_run = False
        # ORT logs each error that it also raises.
        level = _LOG_WARNINGS if arguments.verbose else _LOG_FATAL
        ort.set_default_logger_severity(level)
        settings = ort.SessionOptions()
        settings.log_severity_level = level
        if profile:
            self._profiles = scratch_folder()
            settings.enable_profiling = True
            settings.profile_file_prefix = str(Path(self._profiles.name, "profile"))
        if not optimise:
            settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if content:
            config = {**config, _DATA_FOLDER: str(self.path.absolute().parent)}
        for key, value in config.items():
            settings.add_session_config_entry(key, value)
        with (
            _ort_errors(
                f"cannot load {self.path}{self._where}",
                lambda: model_files.fault(self.path) if self.path.exists() else None,
            ),
            progress.waiting(f"loading {self.path.name}{self._where}"),
        ):
            if provider == get_ep_name():
                register()
            start = time.perf_counter()
            self._session = ort.InferenceSession(
                content or self.path,
                settings,
                providers=[(provider, dict(options))],
                enable_fallback=False,
            )
            self.load_ms = (time.perf_counter() - start) * 1e3
        if provider not in self._session.get_providers():
            raise UsageError(f"ONNX Runtime did not use {provider} for {self.path}")
        self.inputs = [Declared(i.name, i.type, i.shape) for i in self._session.get_inputs()]
        for i in self._session.get_overridable_initializers():
            self.inputs.append(Declared(i.name, i.type, i.shape, has_default=True))
        self.outputs = [Declared(o.name, o.type, o.shape) for o in self._session.get_outputs()]
        self._output_names = [output.name for output in self.outputs]

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Only the first run is shown, which compiles. The later ones are timed."""
        shown = progress.waiting(f"running {self.path.name}{self._where}")
        with (
            _ort_errors(f"cannot run {self.path}{self._where}"),
            contextlib.nullcontext() if self._has_run else shown,
        ):
            yield
        self._has_run = True

    def timed_run(self, inputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], float]:
        """The outputs, and the milliseconds from host inputs to host outputs."""
        with self._running():
            start = time.perf_counter()
            values = self._session.run(self._output_names, inputs)
            elapsed = (time.perf_counter() - start) * 1e3
        outputs: dict[str, Tensor] = {}
        for name, value in zip(self._output_names, values, strict=True):
            outputs |= _flatten(name, value)
        return outputs, elapsed

    def wake_clocks(self, inputs: Mapping[str, Tensor]) -> int:
        """Keeps the device busy for a while, and returns how many runs that took.

        A GPU's clocks fall to a quarter while it waits for a compilation, and take time to rise.
        """
        runs, deadline = 0, time.perf_counter() + _WAKING_SECONDS
        while time.perf_counter() < deadline:
            self.timed_run(inputs)
            runs += 1
        return runs

    def run_plain(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Only the outputs that NumPy can hold."""
        names = [output.name for output in self.outputs if output.is_plain]
        with self._running():
            return dict(zip(names, self._session.run(names, inputs) if names else (), strict=True))

    def profile_events(self) -> list[Record]:
        """Ends the profile of a session made with one."""
        text = Path(self._session.end_profiling()).read_text("utf-8", "replace")
        self._profiles.cleanup()
        with _ort_errors("cannot read ONNX Runtime's profile"):
            return list(json.loads(text))

    def kernel_events(self) -> list[Record]:
        """Ends the profile, and returns its dispatches in order."""
        return [event for event in self.profile_events() if "duration_ns" in event.get("args", {})]


def _flatten(name: str, value: Any) -> dict[str, Tensor]:
    """A sequence or a map becomes one tensor for each member."""
    if value is None:
        return {}
    if not isinstance(value, list | dict):
        return {name: np.asarray(value)}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, member in members for k, v in _flatten(f"{name}.{key}", member).items()}


def provider_options(arguments: argparse.Namespace, **own_options: str) -> dict[str, str]:
    """The user's, and those that the command sets itself."""
    options = dict(arguments.option)
    if arguments.device is not None:
        own_options["deviceId"] = str(arguments.device)
    if clash := sorted(options.keys() & own_options.keys()):
        raise UsageError(f"the option {clash[0]} is already set by this command line")
    options |= own_options
    # ONNX Runtime would read device_id itself, and say little of a wrong one.
    if "device_id" in options:
        options.setdefault("deviceId", options.pop("device_id"))
    return options


def chosen_device(options: Mapping[str, str]) -> Device | None:
    """None where the provider chooses by a preference, and does not say which."""
    listed = _library.device_report(options.get("backend"))
    devices = listed["devices"]
    if not devices:
        raise UsageError(listed["problem"] or "no adapter was found")
    if wanted := options.get("adapterIndex") or options.get("deviceId"):
        return next((d for d in devices if str(d["id"]) == wanted), None)
    return None if "powerPreference" in options and len(devices) > 1 else devices[0]


class DeviceSession(Session):
    """A model loaded with Reprise, as the command's arguments ask."""

    def __init__(
        self,
        arguments: argparse.Namespace,
        profile: bool = False,
        content: bytes | None = None,
        **own_options: str,
    ) -> None:
        self._options = provider_options(arguments, **own_options)
        chosen_device(self._options)
        config = {
            "session.record_ep_graph_assignment_info": "1",
            "session.disable_cpu_ep_fallback": str(int(arguments.device_only)),
        }
        super().__init__(arguments, get_ep_name(), self._options, config, profile, content)

    def cpu_nodes(self) -> list[tuple[str, str]]:
        """The name and operator of each node that ORT gave to another provider."""
        return [
            (node.name, node.op_type)
            for part in self._session.get_provider_graph_assignment_info()
            if part.ep_name != get_ep_name()
            for node in part.get_nodes()
        ]

    def describe(self) -> Report:
        device = chosen_device(self._options)
        on_cpu = Counter(op for _, op in self.cpu_nodes())
        adapter = "chosen by the options"
        if device:
            adapter = f"{device['name']} ({device['api']}, {device['kind']})"
            adapter += f", through {device['runs_on']}"
        nodes = "all on the device"
        if on_cpu:
            listed = ", ".join(f"{count} {op}" for op, count in on_cpu.most_common())
            nodes = f"{on_cpu.total()} on the CPU ({listed})"
        return Report(
            {"model": str(self.path), "device": device, "cpu_nodes": dict(on_cpu)},
            [f"model    {self.path}", f"adapter  {adapter}", f"nodes    {nodes}"],
        )


def open_reference(arguments: argparse.Namespace) -> Session:
    return Session(arguments, _CPU, {}, {})


def open_literal(arguments: argparse.Namespace, content: bytes | None = None) -> Session:
    """The CPU provider without ORT's rewrites, so that each node runs as it is written."""
    return Session(arguments, _CPU, {}, {}, content=content, optimise=False)
