"""Provider options, right and wrong."""

import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, mlp, normal
from harness import ORT_ERRORS, Session, open_session

pytestmark = pytest.mark.oldest_ort

MICROSOFT_OPTIONS = {
    "adapterIndex": "0",
    "deviceId": "0",
    "enableMatmulFp32Accumulation": "1",
    "maxNumPendingDispatches": "16",
    "maxStorageBuffersPerShaderStage": "8",
    "powerPreference": "high-performance",
    "enableGraphCapture": "0",
    "enablePIXCapture": "0",
    "forceCpuNodeNames": "no_such_node",
    "maxStorageBufferBindingSize": "134217728",
    "multiRotaryCacheConcatOffset": "0",
    "validationMode": "disabled",
}
WITHOUT_EFFECT = {
    "preferredLayout": "NCHW",
    "enableInt64": "1",
    "enableRobustness": "1",
    "preserveDevice": "1",
    "dawnBackendType": "Vulkan",
    "enableUMAWeightLoading": "1",
    "weightLoadAcceleration": "preferred",
    "sessionBufferPoolGenerations": "1",
    "kvCacheQuantizationBits": "0",
    "storageBufferCacheMode": "bucket",
    "uniformBufferCacheMode": "simple",
    "queryResolveBufferCacheMode": "disabled",
    "defaultBufferCacheMode": "lazyRelease",
}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *MICROSOFT_OPTIONS.items(),
        *WITHOUT_EFFECT.items(),
        ("powerPreference", "low-power"),
        ("validationMode", "wgpuOnly"),
        ("validationMode", "basic"),
        ("validationMode", "full"),
        ("backend", "webgpu"),
        ("limits", "device"),
        ("memoryBudget", "100000000"),
        ("maxRunSeconds", "0"),
        ("maxRunSeconds", "90.5"),
        ("promptChunk", "0"),
        ("promptChunk", "100"),
    ],
)
def test_option_is_accepted(name, value):
    Session(mlp(), **{name: value}).check(rows=3)


def test_fewer_storage_buffers_split_a_kernel():
    inputs = {f"x{i}": normal(5) for i in range(12)}
    graph = Graph(f"y = Sum({', '.join(inputs)})", **inputs)
    session = Session(graph, maxStorageBuffersPerShaderStage=8)
    session.check()
    assert len(session.kernels) > 1


def test_keep_warm_says_where_it_can_do_nothing(capfd):
    Session(mlp(), log_severity=2, keepWarm=1).check(rows=3)
    said = "keepWarm has no effect: only NVIDIA" in capfd.readouterr().err
    assert said == ("NVIDIA" not in reprise.devices()[0]["name"])


def test_an_option_without_effect_is_logged(capfd):
    open_session(mlp(), log_severity=1, storageBufferCacheMode="bucket")
    lines = capfd.readouterr().err.splitlines()
    assert any("storageBufferCacheMode" in line and "no effect" in line for line in lines)


@pytest.mark.parametrize(
    ("wrong", "nearest"),
    [
        ("enableGraphCaptur", "enableGraphCapture"),
        ("deviceID", "deviceId"),
        ("memory_budget", "memoryBudget"),
        ("limit", "limits"),
        ("preferedLayout", "preferredLayout"),
    ],
)
def test_an_unknown_name_is_refused_with_the_nearest(wrong, nearest):
    with pytest.raises(ORT_ERRORS, match=f"(?s){wrong}.*{nearest}"):
        open_session(mlp(), **{wrong: "1"})
    Session(mlp()).check(rows=3)


@pytest.mark.parametrize(
    ("name", "value", "allowed"),
    [
        ("limits", "huge", ["device", "baseline", "minimum"]),
        ("backend", "cuda", ["webgpu"]),
        ("powerPreference", "fast", ["high-performance", "low-power"]),
        ("validationMode", "some", ["disabled", "wgpuOnly", "basic", "full"]),
        ("tuning", "cpu", ["auto", "gpu"]),
        ("enableGraphCapture", "yes", []),
        ("deviceId", "first", []),
        ("deviceId", "-1", []),
        ("deviceId", "99", []),
        ("memoryBudget", "-5", []),
        ("memoryBudget", "12abc", []),
        ("memoryBudget", "9" * 30, []),
        ("maxStorageBufferBindingSize", "3", []),
        ("maxRunSeconds", "-1", []),
        ("maxRunSeconds", "1h", []),
        ("promptChunk", "15", ["from 16"]),
        ("keepWarm", "always", []),
        ("maxNumPendingDispatches", "-1", []),
        ("adapterIndex", "99", []),
    ],
)
def test_a_bad_value_is_refused_with_the_allowed_ones(name, value, allowed):
    with pytest.raises(ORT_ERRORS) as error:
        open_session(mlp(), **{name: value})
    for word in (name, value, *allowed):
        assert word in str(error.value)


def test_an_explain_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(ORT_ERRORS, match="no_such_folder"):
        open_session(mlp(), explainFile=tmp_path / "no_such_folder" / "explain.jsonl")
