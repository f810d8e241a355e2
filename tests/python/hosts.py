"""Runs a test's function among the libraries of requirements/hosts.txt, which it installs."""

import os
import sys
from pathlib import Path

from harness import in_subprocess
from tools import venv

EXAMPLES = Path(__file__).parents[2] / "examples" / "integrations"


def among_hosts(function, *arguments, **environment):
    folders = [venv.require_aside("hosts", "bench"), EXAMPLES, *sys.path]
    return in_subprocess(
        function,
        *arguments,
        PYTHONPATH=os.pathsep.join(map(str, folders)),
        HF_HUB_DISABLE_TELEMETRY="1",
        # Without this, Microsoft's provider lists no device where ORT sees no GPU.
        ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1",
        **environment,
    )
