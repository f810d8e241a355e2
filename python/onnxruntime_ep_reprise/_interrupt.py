"""Ends the `reprise` program on Ctrl-C, at once and with no file left behind.

KeyboardInterrupt would not do: Python raises it only when ONNX Runtime's call returns, which may
take minutes.
"""

import os
import signal
import socket
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import NoReturn

STATUS = 130

_folders: weakref.WeakSet[tempfile.TemporaryDirectory[str]] = weakref.WeakSet()
_lock = threading.RLock()


def scratch_folder(parent: Path | None = None) -> tempfile.TemporaryDirectory[str]:
    """A temporary folder that Ctrl-C removes too."""
    with _lock:
        folder = tempfile.TemporaryDirectory(
            prefix=".reprise-", dir=parent, ignore_cleanup_errors=True
        )
        _folders.add(folder)
    return folder


def _stop(*_: object) -> NoReturn:
    with _lock:
        try:
            for folder in list(_folders):
                folder.cleanup()
            if sys.stderr.isatty():
                os.write(sys.stderr.fileno(), b"\n")  # Leaves the line of a progress bar.
        finally:
            os._exit(STATUS)


def stop_on_ctrl_c() -> None:
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        return  # A shell's background job.
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)

    def watch() -> None:
        with signals, wakeup:
            while signals.recv(1) != bytes([signal.SIGINT]):
                pass
            _stop()

    # Whichever comes first: the main thread, or this one while the other is in native code.
    threading.Thread(target=watch, daemon=True).start()
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGINT, _stop)
