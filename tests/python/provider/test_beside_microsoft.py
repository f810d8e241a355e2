"""Device tensors in a process that holds Microsoft's WebGPU provider too."""

import re
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, normal
from harness import ORT_ERRORS, PROVIDER, counting, loadable, open_session
from hosts import among_hosts
from test_group_query_attention import check_joined_tables

pytestmark = pytest.mark.full

MICROSOFT = "WebGpuExecutionProvider"
OWN_VENDOR = 0x52455052
NEGATE = Graph("y = Neg(x)", x=normal("n"))
X = np.arange(1, 5, dtype=np.float32)


def register_microsofts():
    import onnxruntime_ep_webgpu

    ort.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    return onnxruntime_ep_webgpu.get_library_path()


def open_both():
    """Return a session on each provider, having run both on host tensors."""
    sessions = [
        ort.InferenceSession(loadable(NEGATE), providers=[name], enable_fallback=False)
        for name in (PROVIDER, MICROSOFT)
    ]
    for session, name, dispatches in zip(sessions, (PROVIDER, MICROSOFT), (3, 0), strict=True):
        assert session.get_providers()[0] == name
        with counting() as growth:
            for _ in range(3):
                np.testing.assert_array_equal(session.run(None, {"x": X})[0], -X)
        assert growth["dispatches"] == dispatches
    return sessions


def negate(session, x, y=None):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    if y is None:
        binding.bind_output("y", "webgpu")
    else:
        binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0].numpy()


def tensor(*device):
    return ort.OrtValue.ortvalue_from_numpy(X.copy(), *device)


def microsoft_first():
    register_microsofts()
    reprise.register()
    ours, theirs = open_both()
    own, webgpu = ("gpu", 0, OWN_VENDOR), ("webgpu", 0)
    for x, y in (webgpu, own), (own, webgpu):
        with pytest.raises(ORT_ERRORS, match=f"belong to Microsoft's provider.* {OWN_VENDOR}"):
            negate(ours, tensor(*x), tensor(*y))
        with pytest.raises(ORT_ERRORS, match="no data transfer"):
            negate(theirs, tensor(*x), tensor(*y))
    with pytest.raises(ORT_ERRORS, match="Failed to find allocator"):
        negate(ours, tensor())
    for session, device in (ours, own), (theirs, webgpu):
        np.testing.assert_array_equal(negate(session, tensor(*device), tensor(*device)), -X)


def reprise_first():
    reprise.register()
    register_microsofts()
    ours, theirs = open_both()
    empty = ort.OrtValue.ortvalue_from_shape_and_type([4], np.float32, "webgpu", 0)
    for action in (
        lambda: tensor("webgpu", 0),
        lambda: negate(theirs, empty),
        lambda: negate(ours, empty),
        lambda: negate(ours, tensor()),
        lambda: negate(theirs, tensor()),
    ):
        with pytest.raises(ORT_ERRORS, match="register Microsoft's provider first"):
            action()
    np.testing.assert_array_equal(negate(ours, tensor(), tensor()), -X)


@pytest.mark.parametrize("order", [microsoft_first, reprise_first])
def test_device_tensors_work_or_are_refused(order):
    among_hosts(order)


def take_microsofts_name():
    register_microsofts()
    with pytest.raises(RuntimeError, match="Microsoft's provider already has the name"):
        reprise.register(name=MICROSOFT)
    with pytest.raises(ORT_ERRORS, match="Microsoft's provider already has the name"):
        ort.register_execution_provider_library(MICROSOFT, reprise.get_library_path())
    reprise.register()
    open_both()


def test_microsofts_provider_keeps_its_name():
    among_hosts(take_microsofts_name)


def run_joined_tables():
    register_microsofts()
    provider = (MICROSOFT, {"multiRotaryCacheConcatOffset": 16})

    def run(graph, feed):
        session = ort.InferenceSession(loadable(graph), providers=[provider], enable_fallback=False)
        return session.run(None, feed)

    check_joined_tables(run)


def test_microsofts_provider_joins_rotary_tables_as_reprise_does():
    among_hosts(run_joined_tables)


def read_microsofts_options():
    library = Path(register_microsofts()).read_bytes()
    print(*map(bytes.decode, re.findall(rb"ep\.webgpuexecutionprovider\.(\w+)", library)))


def test_each_of_microsofts_options_is_known_and_documented():
    names = set(among_hosts(read_microsofts_options).stdout.split()) - {"returned"}
    assert len(names) > 20
    page = (Path(__file__).parents[3] / "docs" / "from-microsoft.md").read_text(encoding="utf-8")
    for name in names:
        assert f"`{name}`" in page
        try:
            open_session(NEGATE, log_severity=3, **{name: 0})
        except ORT_ERRORS as error:
            assert f"the option {name} cannot be" in str(error)
