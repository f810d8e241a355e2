"""Makes the provider known to ONNX Runtime."""

import ctypes
import sys
import threading

from . import _library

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


def register() -> None:
    """Registers the provider with ONNX Runtime. Safe to repeat, from any thread."""
    import onnxruntime as ort  # Not above: listing devices does not need it.

    with _lock:
        _library.load()
        # ORT is asked each time, because the caller may have registered or unregistered by hand.
        if any(device.ep_name == get_ep_name() for device in ort.get_ep_devices()):
            return
        try:
            ort.register_execution_provider_library(get_ep_name(), _path_for_ort())
        except Exception as error:
            # A provider that offers no device is registered without being listed.
            if "already registered" not in str(error):
                raise
