"""Settings that every test module shares."""

import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("harness", "samples")
