"""The `reprise` program: the command of cli/, in a process of its own."""

import os
import sys
from pathlib import Path

from ._default import launch


def main() -> int:
    if sys.argv[1:2] == ["exec"] and launch.names_a_program(sys.argv[2:]):
        return launch.become(sys.argv[2:])
    from . import _interrupt  # Not above: `exec` would wait for its imports.

    for name in "stdout", "stderr":
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    _interrupt.stop_on_ctrl_c()
    from . import cli  # Not above: Ctrl-C may come while NumPy is imported.

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
