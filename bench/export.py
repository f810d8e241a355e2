"""Writes each case's model, input and reference output to the cache, in parallel processes."""

import multiprocessing
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bench.workloads import Case


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, so that an interrupted export never looks finished."""
    partial = path.with_stem(f"partial-{os.getpid()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def export_f32(case: Case, keep_module: bool, threads: int) -> None:
    """Export the f32 model and record what the CPU provider makes of it."""
    import onnxruntime as ort
    import torch

    from bench import models

    torch.set_num_threads(threads)
    # The fused attention that PyTorch takes for inference has no ONNX form.
    torch.backends.mha.set_fastpath_enabled(False)
    module, x = models.build(case.workload, case.smoke)
    if keep_module:
        with writing(case.module) as path:
            torch.save(module, path)
    axes = {}
    if case.dynamic and case.workload.architecture not in ("gemm", "layer", "wide"):
        axes = {0: "batch", 1: "length"} if case.workload.tokens else {0: "batch"}
    dynamo = case.exporter == "dynamo"
    # torch.export takes an axis whose example size is 1 to be static.
    example = torch.cat([x, x]) if dynamo and axes and len(x) == 1 else x
    model = case.folder / "f32.onnx"
    with writing(model) as path:
        torch.onnx.export(
            module,
            (example,),
            path,
            input_names=["x"],
            output_names=["y"],
            opset_version=20,
            dynamo=dynamo,
            dynamic_shapes=(axes,) if dynamo and axes else None,
            dynamic_axes={"x": axes, "y": axes} if axes and not dynamo else None,
            external_data=False,
            verbose=False,
        )
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (y,) = session.run(None, {"x": x.numpy()})
    if not 0.05 < y.std() < 100:
        raise ValueError(f"{case.workload.name}: outputs of spread {y.std()} would check nothing")
    with writing(case.data) as path:
        np.savez(path, x=x.numpy(), y=y)


def convert_to_f16(case: Case) -> None:
    """Convert the f32 file, since tracing in f16 on a CPU takes minutes."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(case.folder / "f32.onnx")
    # The converter leaves the scales of a Resize in f32 only if they are an initializer.
    scales = {name for n in model.graph.node if n.op_type == "Resize" for name in n.input[2:3]}
    for node in [n for n in model.graph.node if n.op_type == "Constant" and n.output[0] in scales]:
        model.graph.initializer.append(node.attribute[0].t)
        model.graph.initializer[-1].name = node.output[0]
        model.graph.node.remove(node)
    model = convert_float_to_float16(model, disable_shape_infer=True, op_block_list=[])
    with writing(case.model) as path:
        onnx.save(model, path)


def has_f32(case: Case, keep_module: bool) -> bool:
    """Tell whether everything that `export_f32` writes is cached."""
    files = [case.folder / "f32.onnx", case.data, *([case.module] if keep_module else [])]
    return all(path.exists() for path in files)


def export(case: Case, keep_module: bool, threads: int) -> None:
    """Write whatever the cache lacks of one case."""
    os.dup2(2, 1)  # Exporters print, and standard output is for the report.
    warnings.simplefilter("ignore")
    case.folder.mkdir(parents=True, exist_ok=True)
    if not has_f32(case, keep_module):
        export_f32(case, keep_module, threads)
    if not case.model.exists():
        convert_to_f16(case)


def export_all(cases: Sequence[Case], keep_modules: bool) -> None:
    """Fill the cache for all the cases."""
    # An f16 case writes the f32 one on its way, so it takes that one's place.
    missing = {
        case.folder: case
        for case in sorted(cases, key=lambda case: case.precision == "f16")
        if not (has_f32(case, keep_modules) and case.model.exists())
    }.values()
    if not missing:
        return
    cores = os.cpu_count() or 1
    # Three workloads hold most of the arithmetic, so an even share would leave cores idle.
    threads = max(1, cores // min(len(missing), 3))
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with ProcessPoolExecutor(
        min(cores, len(missing)), multiprocessing.get_context("spawn")
    ) as pool:
        for job in [pool.submit(export, case, keep_modules, threads) for case in missing]:
            job.result()
