"""Random graphs, run on the device and compared with the CPU provider. See docs/fuzzing.md."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
