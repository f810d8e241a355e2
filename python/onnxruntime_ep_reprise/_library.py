"""Finds the native library and wraps its C interface, include/reprise/reprise.h."""

import ctypes
import functools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypedDict, cast

FILE_NAME = {
    "win32": "onnxruntime_ep_reprise.dll",
    "darwin": "libonnxruntime_ep_reprise.dylib",
}.get(sys.platform, "libonnxruntime_ep_reprise.so")


class Graph(TypedDict):
    """A captured graph that is alive. `id` is its gpu_graph_id, or None where none was given."""

    session: int
    id: int | None
    bytes: int
    dispatches: int


class Stats(TypedDict):
    """Totals so far, but `device_bytes`, `pending_compilations` and `graphs` are as of now."""

    shader_compilations: int
    captures: int
    replays: int
    dispatches: int
    submits: int
    buffers_created: int
    device_bytes: int
    waits: int
    bytes_staged: int
    background_compilations: int
    pending_compilations: int
    programs_compiled: int
    programs_loaded: int
    bytes_uploaded: int
    bytes_downloaded: int
    graphs: list[Graph]


class Device(TypedDict):
    """An adapter. The provider options `backend` and `deviceId`, which is `id`, select it.

    `runs_on` is the backend that is used, and `reason` why "auto" chooses it.
    """

    id: int
    backend: str
    api: str
    name: str
    driver: str
    kind: str
    f16: bool
    timestamps: bool
    max_binding_bytes: int
    max_buffer_bytes: int
    workgroup_bytes: int
    tiles: list[str]
    matrix: list[int] | None
    subgroup: int
    runs_on: str
    reason: str


class DeviceReport(TypedDict):
    devices: list[Device]
    problem: str | None


class Backend(DeviceReport):
    """A backend's adapters, and the reason if it has none."""

    name: str


class Operator(TypedDict):
    """An ONNX operator that can run on the device, from the opset `since` on."""

    domain: str
    name: str
    since: int


# In the order of RepriseStats.
_COUNTERS = tuple(name for name in Stats.__annotations__ if name != "graphs")


class _CStats(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_uint64) for name in _COUNTERS)


class _CGraph(ctypes.Structure):
    _fields_ = (
        ("session", ctypes.c_uint64),
        ("id", ctypes.c_int64),
        ("bytes", ctypes.c_uint64),
        ("dispatches", ctypes.c_uint64),
    )


def get_library_path() -> str:
    """The native library: the one that REPRISE_LIBRARY names, else the package's own."""
    override = os.environ.get("REPRISE_LIBRARY")
    path = Path(override or Path(__file__).parent / "lib" / FILE_NAME).absolute()
    if not path.is_file():
        raise FileNotFoundError(
            f"REPRISE_LIBRARY names {path}, which is not a file"
            if override
            else f"{path} is missing: install the package with pip, or set REPRISE_LIBRARY"
        )
    return str(path)


@functools.cache
def load() -> ctypes.CDLL:
    """The same image that ORT loads. This handle keeps it loaded if ORT lets go of it."""
    library = ctypes.CDLL(get_library_path())
    for function, result in (
        (library.RepriseGetStats, None),
        (library.RepriseGetGraphs, ctypes.c_size_t),
        (library.RepriseDescribeBackends, ctypes.c_size_t),
        (library.RepriseDescribeOperators, ctypes.c_size_t),
    ):
        function.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
        function.restype = result
    library.RepriseDescribeDevicesOf.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
    library.RepriseDescribeDevicesOf.restype = ctypes.c_size_t
    return library


def _read_array(function: Callable[[Any, int], int], element: Any) -> Any:
    # A loop, because another thread may make the answer longer between two calls.
    capacity = 0
    while True:
        array = (element * capacity)()
        needed = function(array, capacity)
        if needed <= capacity:
            return array[:needed]
        capacity = needed


def _read_json(function: Callable[[Any, int], int]) -> Any:
    # A driver's name need not be UTF-8.
    return json.loads(_read_array(function, ctypes.c_char).rstrip(b"\0").decode(errors="replace"))


def stats() -> Stats:
    """The process's counters."""
    counters = _CStats()
    load().RepriseGetStats(ctypes.byref(counters), ctypes.sizeof(counters))
    graphs = [
        Graph(
            session=graph.session,
            id=None if graph.id == -1 else graph.id,
            bytes=graph.bytes,
            dispatches=graph.dispatches,
        )
        for graph in _read_array(load().RepriseGetGraphs, _CGraph)
    ]
    return cast(Stats, {name: getattr(counters, name) for name in _COUNTERS} | {"graphs": graphs})


def finish_compiling() -> None:
    """Waits for the background threads, which would disturb a measurement."""
    while stats()["pending_compilations"]:
        time.sleep(0.01)


def backends() -> list[Backend]:
    """Every backend with its adapters. This loads the drivers of them all."""
    return cast(list[Backend], _read_json(load().RepriseDescribeBackends)["backends"])


def device_report(backend: str | None = None) -> DeviceReport:
    """The adapters of a backend or of the default one, and the reason if there is none."""
    name = None if backend is None else backend.encode(errors="replace")
    describe = functools.partial(load().RepriseDescribeDevicesOf, name)
    return cast(DeviceReport, _read_json(describe))


def devices() -> list[Device]:
    """The default backend's adapters, the default first. `reprise devices` says why if none."""
    return device_report()["devices"]


def operators() -> list[Operator]:
    """The operators that can run on the device."""
    return cast(list[Operator], _read_json(load().RepriseDescribeOperators))


def keep_tuning(device: int, winners: Iterable[str], backend: str | None = None) -> str:
    """Adds lines to the device's tuning file, and returns its path."""
    answer = ctypes.create_string_buffer(1 << 16)
    load().RepriseKeepTuningOf(
        backend.encode() if backend else None,
        ctypes.c_size_t(device),
        "\n".join(winners).encode(),
        answer,
        ctypes.c_size_t(len(answer)),
    )
    found = json.loads(answer.value)
    if "problem" in found:
        raise OSError(found["problem"])
    return str(found["file"])
