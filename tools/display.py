"""An X display with no screen."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import debian


@contextmanager
def xvfb() -> Iterator[tuple[subprocess.Popen[str], dict[str, str]]]:
    """Yields the server, and the variable that names its display."""
    tree = debian.unpack("xvfb", "x11-utils")
    with tempfile.TemporaryDirectory() as folder:
        # Xvfb runs xkbcomp from /usr/bin. Without that prefix it looks on the PATH.
        program = Path(folder, "Xvfb")
        program.write_bytes(tree.path("usr/bin/Xvfb").read_bytes().replace(b"/usr/bin\0", bytes(9)))
        program.chmod(0o755)
        command = [str(program), "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
        command += ["-xkbdir", str(tree.path("usr/share/X11/xkb/rules").parent)]
        command += ["-extension", "GLX"]
        env = tree.environment()
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                yield server, {"DISPLAY": f":{int(server.stdout.readline())}"}
            finally:
                server.terminate()
