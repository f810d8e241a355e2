"""The `reprise` program: the command of cli/, in a process of its own."""

import sys

from . import _interrupt


def main() -> int:
    _interrupt.stop_on_ctrl_c()
    from . import cli  # Not above: Ctrl-C may come while NumPy is imported.

    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
