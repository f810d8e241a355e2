"""Makes the provider known to ONNX Runtime."""

import ctypes
import sys
import threading

from . import _library

_MICROSOFTS_NAME = "WebGpuExecutionProvider"

_lock = threading.Lock()


def get_ep_name() -> str:
    """The name to give in a session's `providers`."""
    return "RepriseExecutionProvider"


def get_ep_names() -> list[str]:
    """Every provider in the library."""
    return [get_ep_name()]


def _path_for_ort() -> str:
    """On Windows, ORT refuses a path outside the legacy code page. Short names are ASCII."""
    path = _library.get_library_path()
    if sys.platform == "win32" and not path.isascii():
        short = ctypes.create_unicode_buffer(32768)
        if ctypes.windll.kernel32.GetShortPathNameW(path, short, len(short)):
            return short.value
    return path


def register(*, name: str | None = None, default: bool = False) -> None:
    """Registers the provider with ONNX Runtime. Safe to repeat, from any thread.

    With `name="WebGpuExecutionProvider"`, Reprise stands in for Microsoft's provider.

    With `default`, every later InferenceSession that names no other accelerator runs on Reprise
    first, in this process and in the Pythons that it starts. A later call does not undo that.
    """
    if name not in (None, get_ep_name(), _MICROSOFTS_NAME):
        raise ValueError(f"name is {name!r}, and must be {get_ep_name()} or {_MICROSOFTS_NAME}")
    _register_library(name or get_ep_name())
    if default:
        from ._default import sessions  # Not above: it imports this module.

        _register_library(get_ep_name())
        sessions.enable()


def _register_library(name: str) -> None:
    import onnxruntime as ort  # Not above: listing devices does not need it.

    with _lock:
        _library.load()
        # ORT is asked each time, because the caller may have registered or unregistered by hand.
        vendors = {device.ep_vendor for device in ort.get_ep_devices() if device.ep_name == name}
        if vendors - {"Reprise"}:
            raise RuntimeError(f"Microsoft's provider already has the name {name} in this process")
        if vendors:
            return
        try:
            ort.register_execution_provider_library(name, _path_for_ort())
        except Exception as error:
            # A provider that offers no device is registered without being listed.
            if "already registered" not in str(error):
                raise
