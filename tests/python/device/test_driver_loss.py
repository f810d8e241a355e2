"""A loss that the driver reports. Each test has a process on lavapipe, behind vulkan_driver.c.

test_opencl.py does the same for OpenCL.
"""

import gc
import sys

import pytest

from graphs import mlp
from harness import ORT_ERRORS, Session, in_subprocess
from wrapped_driver import variable

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs conda-forge's lavapipe")


def loses_the_device(where):
    session = Session(mlp())
    session.check(rows=4)
    switch = variable(where)
    switch.value = 1
    with pytest.raises(ORT_ERRORS, match="device was lost"):
        session.check(rows=4)
    switch.value = 0
    with pytest.raises(ORT_ERRORS, match="device was lost"):
        session.check(rows=4)
    del session
    gc.collect()
    Session(mlp()).check(rows=4)


@pytest.mark.parametrize("where", ["at_submit", "at_wait"])
def test_on_vulkan_it_is_an_error_and_a_new_session_recovers(driver, where):
    in_subprocess(loses_the_device, where, **driver | {"REPRISE_BACKEND": "vulkan"})


@pytest.mark.parametrize("where", ["at_submit", "at_wait"])
def test_on_webgpu_it_ends_the_process_as_the_manual_says(driver, where):
    """When this fails, wgpu-native has gained a way out, and docs/limits.md is out of date."""
    with pytest.raises(
        AssertionError, match=r"(?s)panicked.*Error in wgpu(QueueSubmit|DevicePoll)"
    ):
        in_subprocess(loses_the_device, where, **driver | {"REPRISE_BACKEND": "webgpu"})
