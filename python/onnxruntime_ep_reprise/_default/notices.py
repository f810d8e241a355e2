"""Tells the user what was done to the program's sessions.

Not through `warnings` or `logging`: the program may hide those, or make errors of them.
"""

import contextlib
import os
import sys

from .._registration import get_ep_name
from . import children

_said: dict[str, object] = {}


def say(text: str) -> None:
    """Prints one line, unless this process has printed it before."""
    token = object()
    if _said.setdefault(text, token) is token and sys.stderr is not None:
        line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in " ".join(text.split()))
        with contextlib.suppress(OSError, ValueError):  # The program may have closed it.
            sys.stderr.write(f"reprise: {line}\n")
            sys.stderr.flush()


def announce() -> None:
    """For the first session on Reprise. Children that start afterwards do not repeat it."""
    import onnxruntime as ort

    if os.environ.get(children.ANNOUNCED) == "1":
        return
    os.environ[children.ANNOUNCED] = "1"
    say("ONNX Runtime sessions that name no other accelerator run on Reprise first")
    # ORT has these at hand, where `devices()` may load more drivers.
    adapters = [each.device for each in ort.get_ep_devices() if each.ep_name == get_ep_name()]
    if all(adapter.vendor == "Software" for adapter in adapters):
        say(
            "warning: no GPU was found, so they run on a software adapter, and the CPU would be "
            "faster. `reprise devices` says why"
        )
