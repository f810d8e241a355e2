"""Starts the program of `reprise exec`. Python itself runs it, so nothing is imitated."""

import ctypes
import os
import signal
import sys
from collections.abc import Sequence

from . import children


def names_a_program(words: Sequence[str]) -> bool:
    """Whether the words are a script, `-` for standard input, or `-m MODULE`, with arguments."""
    if not words:
        return False
    if words[0] in ("-m", "--"):
        return len(words) > 1
    return words[0] == "-" or words[0].startswith("-m") or not words[0].startswith("-")


def _environment() -> dict[str, str]:
    environment = dict(os.environ)
    children.include(environment)
    return environment


def wait_for(words: Sequence[str]) -> int:
    """Runs the program as a child, and returns its exit status."""
    import subprocess  # Not above: it is slow to import, and `become` does without.

    with subprocess.Popen([sys.executable, *words], env=_environment(), close_fds=False) as child:
        # The terminal sends Ctrl-C to the program too, which decides what comes of it.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            status = child.wait()
        finally:
            signal.signal(signal.SIGINT, handler)
    if sys.platform == "win32":
        return ctypes.c_int32(status).value  # sys.exit takes a signed number.
    return status if status >= 0 else 128 - status


def become(words: Sequence[str]) -> int:
    """Replaces this process with the program. Windows cannot, and waits for it."""
    if sys.platform != "win32":
        os.execve(sys.executable, [sys.executable, *words], _environment())
    return wait_for(words)
