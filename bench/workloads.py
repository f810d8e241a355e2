"""The workloads, the times to beat, and where their exports are cached."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from bench.sweep import LAYERS


@dataclass(frozen=True)
class Workload:
    """One model at one size, with the recorded time of Microsoft's provider in its best mode."""

    name: str
    architecture: str
    batch: int = 1
    tokens: int = 0
    peer_f32_ms: float | None = None
    peer_f16_ms: float | None = None
    target_ms: float | None = None  # Reprise's, in f32 on an H100 or H200.


# The times are host to host on an H200 (driver 580, ORT 1.31.1, captured, validation off).
WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("mlp", "mlp", 8, 0, 0.87, 1.01, 0.09),
        Workload("gemm", "gemm", 1, 0, 168.9, 96.3, 26.5),
        Workload("mobilenet", "mobilenet", 1, 0, 1.82, 1.68, 0.6),
        Workload("resnet-1", "resnet", 1, 0, 5.34, 5.27, 1.6),
        Workload("resnet-32", "resnet", 32, 0, 29.7, 20.8, 13),
        Workload("minilm", "minilm", 1, 128, 2.47, 2.29, 0.55),
        Workload("bert-1x128", "bert", 1, 128, 5.85, 5.73, 1.8),
        Workload("bert-16x256", "bert", 16, 256, 41.5, 31.1, 26),
        Workload("vit", "vit", 1, 0, 6.99, 6.32, 2.5),
    )
}

SWEEP = {name: Workload(name, "layer") for name in LAYERS} | {"unet": Workload("unet", "unet")}

WIDE = {
    name: Workload(name, "wide")
    for name in (
        *("diffusion", "vae", "esrgan", "ssdlite", "deeplab", "depth", "convnext", "swin"),
        *("whisper", "hifigan", "lstm", "translator", "long-text"),
    )
}
ONLY_F32 = ("ssdlite",)  # NonMaxSuppression takes no f16.

# Bounds on ‖output - reference‖ / ‖reference‖. The reference is always the f32 model on the CPU.
TOLERANCES = {"f32": 1e-4, "f16": 1e-2}


def gemm_width(smoke: bool) -> int:
    """Return the side of the GEMM workload's matrices."""
    return 96 if smoke else 4096


@dataclass(frozen=True)
class Case:
    """A workload exported in one way."""

    workload: Workload
    cache: Path
    precision: str = "f32"
    dynamic: bool = False
    smoke: bool = False
    exporter: str = "torchscript"

    @property
    def folder(self) -> Path:
        """Return a folder whose name changes with anything that changes the export."""
        digest = hashlib.sha256()
        for pattern in ("workloads.py", "sweep.py", "*models.py", "export.py"):
            for source in sorted(Path(__file__).parent.glob(pattern)):
                digest.update(source.read_bytes())
        for package in ("torch", "torchvision", "transformers"):
            digest.update(version(package).encode())
        axes = "dynamic" if self.dynamic else "static"
        size = "smoke" if self.smoke else "full"
        parts = (self.workload.name, size, axes, self.exporter, digest.hexdigest()[:8])
        return self.cache / "-".join(parts)

    @property
    def model(self) -> Path:
        """Return the path of the ONNX file."""
        return self.folder / f"{self.precision}.onnx"

    @property
    def module(self) -> Path:
        """Return the path of the pickled PyTorch module."""
        return self.folder / "module.pt"

    @property
    def data(self) -> Path:
        """Return the path of the arrays `x` (the input) and `y` (the CPU provider's output)."""
        return self.folder / "data.npz"
