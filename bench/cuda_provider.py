"""ONNX Runtime's CUDA provider as a contender: by default, and with a CUDA graph."""

import sys
from pathlib import Path

import numpy as np

from bench.contenders import Array, Runner, UnavailableError, open_session, plain_runner

CUDA = "CUDAExecutionProvider"
# Its products are in TF32, which has ten bits of mantissa, as f16 has.
TOLERANCE = 1e-2


def start(folder: Path | None) -> dict[str, str]:
    """Load onnxruntime-gpu, from `folder` if there is one."""
    if folder is not None:
        sys.path.insert(0, str(folder))
    import onnxruntime as ort

    ort.set_default_logger_severity(3)
    if CUDA not in ort.get_available_providers():
        raise UnavailableError("this onnxruntime has no CUDA provider; see --cuda-folder")
    ort.preload_dlls()
    return {"version": f"onnxruntime-gpu {ort.__version__}"}


def default_runner(model: Path) -> Runner:
    """Use no option."""
    return plain_runner(open_session(model, CUDA, {}))


def graph_runner(model: Path, x: Array, y: Array) -> Runner:
    """Replay a CUDA graph, with channels last. `x` and `y` give shapes and types."""
    import onnxruntime as ort

    session = open_session(model, CUDA, {"enable_cuda_graph": "1", "prefer_nhwc": "1"})
    fixed_x, fixed_y = (ort.OrtValue.ortvalue_from_numpy(np.zeros_like(a), "cuda") for a in (x, y))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", fixed_x)
    binding.bind_ortvalue_output("y", fixed_y)

    def run(x: Array) -> Array:
        fixed_x.update_inplace(x)
        session.run_with_iobinding(binding)
        y: Array = fixed_y.numpy()
        return y

    return run
