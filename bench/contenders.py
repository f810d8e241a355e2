"""Turns a case into a function from a host input to a host output, once for each contender.

Imports are local because each contender has a process of its own and must load only its library.
"""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from bench.workloads import Case

Array = NDArray[Any]
Runner = Callable[[Array], Array]

# These are Reprise with the option `backend`. "reprise" has its default.
BACKENDS = ("vulkan", "webgpu", "opencl")
# ONNX Runtime's CUDA provider. "cuda" is PyTorch.
CUDA_PROVIDERS = ("ort-cuda", "ort-cuda-graph")
ONLY_NVIDIA = ("cuda", *CUDA_PROVIDERS)
CONTENDERS = ("reprise", *BACKENDS, "peer", "peer-captured", *ONLY_NVIDIA)
CUDA = "CUDAExecutionProvider"
PEER = "WebGpuExecutionProvider"
PEER_OPTIONS = {"validationMode": "disabled"}
REPRISE = "RepriseExecutionProvider"

# onnxruntime-webgpu 1.27 crashes when a tensor is freed after the session that allocated it.
ALLOCATOR_OWNERS: list[object] = []


class UnavailableError(Exception):
    """The contender cannot run on this machine."""


@dataclass(frozen=True)
class Settings:
    """What the command line says about the contenders."""

    provider_options: Mapping[str, str]
    peer_folder: Path | None
    cuda_folder: Path | None = None


def present() -> list[str]:
    """Return the contenders that this machine's GPU allows."""
    return [who for who in CONTENDERS if who not in ONLY_NVIDIA or shutil.which("nvidia-smi")]


def start(contender: str, settings: Settings) -> dict[str, str]:
    """Load the contender's library and return its version and, where known, its device."""
    try:
        if contender == "reprise":
            return start_reprise(settings)
        if contender in CUDA_PROVIDERS:
            return start_cuda_provider(settings.cuda_folder)
        return start_cuda() if contender == "cuda" else start_peer(settings.peer_folder)
    except ImportError as error:
        raise UnavailableError(str(error)) from error


def start_reprise(settings: Settings) -> dict[str, str]:
    """Register Reprise."""
    import onnxruntime as ort

    import onnxruntime_ep_reprise as reprise

    # This process is the contender's alone.
    if backend := settings.provider_options.get("backend"):
        os.environ["REPRISE_BACKEND"] = backend
    reprise.register()
    devices = reprise.devices()
    if not devices:
        raise UnavailableError("Reprise finds no adapter")
    wanted = settings.provider_options.get("deviceId")
    device = next((device for device in devices if str(device["id"]) == wanted), devices[0])
    return {"version": f"ORT {ort.__version__}", "device": device["name"]}


def start_peer(folder: Path | None) -> dict[str, str]:
    """Load Microsoft's provider: the ORT build in `folder`, or else the plugin."""
    if folder is not None:
        sys.path.insert(0, str(folder))
    # Without this the plugin lists no device where ORT sees no GPU, as in many containers.
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    import onnxruntime as ort

    ort.set_default_logger_severity(3)
    if PEER in ort.get_available_providers():
        return {"version": f"onnxruntime-webgpu {ort.__version__}"}
    if folder is not None:
        raise UnavailableError(f"{folder} does not hold onnxruntime-webgpu")
    import onnxruntime_ep_webgpu as plugin

    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    for device in ort.get_ep_devices():
        if device.ep_name == PEER:
            release = device.ep_metadata.get("version")
            return {"version": f"onnxruntime-ep-webgpu {release} on ORT {ort.__version__}"}
    raise UnavailableError("the plugin lists no device; see --peer-folder")


def start_cuda() -> dict[str, str]:
    """Load PyTorch and turn TF32 off."""
    import torch

    if not torch.cuda.is_available():
        raise UnavailableError("PyTorch finds no CUDA device")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    return {"version": f"PyTorch {torch.__version__}", "device": torch.cuda.get_device_name()}


def start_cuda_provider(folder: Path | None) -> dict[str, str]:
    """Load onnxruntime-gpu, from `folder` if there is one."""
    if folder is not None:
        sys.path.insert(0, str(folder))
    import onnxruntime as ort

    ort.set_default_logger_severity(3)
    if CUDA not in ort.get_available_providers():
        raise UnavailableError("this onnxruntime has no CUDA provider; see --cuda-folder")
    ort.preload_dlls()
    return {"version": f"onnxruntime-gpu {ort.__version__}"}


def open_session(
    model: Path | bytes, provider: str, options: Mapping[str, str], profile: Path | None = None
) -> Any:
    """Open an ORT session that is known to use `provider`. `profile` starts its profile's name."""
    import onnxruntime as ort

    session_options = ort.SessionOptions()
    session_options.log_severity_level = 3
    # An idle pool would spin while another contender is timed.
    session_options.intra_op_num_threads = 1
    if profile is not None:
        session_options.enable_profiling = True
        session_options.profile_file_prefix = str(profile)
    if provider == REPRISE:
        session_options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if provider == PEER and options.get("enableGraphCapture") == "1":
        session_options.enable_mem_pattern = False
    session = ort.InferenceSession(
        model, session_options, providers=[(provider, dict(options))], enable_fallback=False
    )
    if provider not in session.get_providers():
        raise RuntimeError(f"ORT did not use {provider}")
    return session


def finish_compiling() -> None:
    """Wait for Reprise's background threads, if it is in this process."""
    if library := sys.modules.get("onnxruntime_ep_reprise._library"):
        library.finish_compiling()


def plain_runner(session: Any) -> Runner:
    """Use ordinary `session.run`."""

    def run(x: Array) -> Array:
        y: Array = session.run(["y"], {"x": x})[0]
        return y

    return run


def one_node_model(operator: str, array: Array) -> bytes:
    """Return a model whose input and output are both like `array`."""
    from onnx import helper

    element = helper.np_dtype_to_tensor_dtype(array.dtype)
    x, y = (helper.make_tensor_value_info(name, element, array.shape) for name in "xy")
    graph = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], "one", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return bytes(model.SerializeToString())


def peer_tensor(array: Array, options: Mapping[str, str]) -> Any:
    """Return a tensor on the peer's device.

    onnxruntime-webgpu 1.27 cannot allocate one from Python, but it can leave an output there.
    """
    session = open_session(one_node_model("Identity", array), PEER, options)
    binding = session.io_binding()
    binding.bind_cpu_input("x", array)
    binding.bind_output("y", "webgpu")
    session.run_with_iobinding(binding)
    ALLOCATOR_OWNERS.append((session, binding))
    return binding.get_outputs()[0]


def peer_captured_runner(model: Path, x: Array, y: Array, options: Mapping[str, str]) -> Runner:
    """Replay a captured graph on fixed device tensors, uploading and reading back each time."""
    import onnxruntime as ort

    session = open_session(model, PEER, {**options, "enableGraphCapture": "1"})
    # The output starts as zeros, so a replay that writes nothing fails the check.
    fixed_x, fixed_y = peer_tensor(0 * x, options), peer_tensor(0 * y, options)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", fixed_x)
    binding.bind_ortvalue_output("y", fixed_y)

    def run(x: Array) -> Array:
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(x)], [fixed_x])
        session.run_with_iobinding(binding)
        y: Array = binding.copy_outputs_to_cpu()[0]
        return y

    return run


def cuda_runner(case: Case, x: Array) -> Runner:
    """Replay a CUDA graph of the PyTorch module."""
    import torch

    torch.cuda.empty_cache()
    module = torch.load(case.module, mmap=True, weights_only=False).cuda()
    if case.precision == "f16":
        module = module.half()
    fixed_x = torch.zeros_like(torch.from_numpy(x), device="cuda")
    torch.cuda.synchronize()
    # Libraries allocate on their first calls, which capture forbids.
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for _ in range(3):
            module(fixed_x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        fixed_y = module(fixed_x)

    # The default argument keeps alive the weights that the graph points at.
    def run(x: Array, _weights: object = module) -> Array:
        fixed_x.copy_(torch.from_numpy(x))
        graph.replay()
        y: Array = fixed_y.cpu().numpy()
        return y

    return run


def cuda_provider_graph_runner(model: Path, x: Array, y: Array) -> Runner:
    """Replay a CUDA graph, with channels last."""
    import onnxruntime as ort

    session = open_session(model, CUDA, {"enable_cuda_graph": "1", "prefer_nhwc": "1"})
    fixed_x, fixed_y = (ort.OrtValue.ortvalue_from_numpy(0 * a, "cuda") for a in (x, y))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", fixed_x)
    binding.bind_ortvalue_output("y", fixed_y)

    def run(x: Array) -> Array:
        fixed_x.update_inplace(x)
        session.run_with_iobinding(binding)
        y: Array = fixed_y.numpy()
        return y

    return run


def load(contender: str, case: Case, x: Array, y: Array, options: Mapping[str, str]) -> Runner:
    """Load the case. `x` and `y` give shapes and types; `options` are for Reprise."""
    if contender == "reprise":
        return plain_runner(open_session(case.model, REPRISE, options))
    if contender == "cuda":
        return cuda_runner(case, x)
    if contender == "ort-cuda":
        return plain_runner(open_session(case.model, CUDA, {}))
    if contender == "ort-cuda-graph":
        return cuda_provider_graph_runner(case.model, x, y)
    if contender == "peer":
        return plain_runner(open_session(case.model, PEER, PEER_OPTIONS))
    return peer_captured_runner(case.model, x, y, PEER_OPTIONS)
