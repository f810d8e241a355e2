"""Settings that every test module shares."""

import os
import tempfile

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The user's own tuning file would change the tiles that the tests expect.
CACHE = tempfile.TemporaryDirectory()
os.environ["REPRISE_CACHE_DIR"] = CACHE.name
pytest.register_assert_rewrite("harness", "samples")


@pytest.fixture(autouse=True)
def default_log_level():
    """Under Python a provider warns through the process's logger, which the commands silence."""
    import onnxruntime as ort

    ort.set_default_logger_severity(2)
