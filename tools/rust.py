"""Cargo, and naga: the translator with which wgpu makes HLSL and MSL of Reprise's WGSL."""

import os
import shutil
from pathlib import Path

from . import venv
from .process import ROOT, Environment, prepend, run

# The version in wgpu-native.
NAGA = "naga-cli@29.0.4"
RUST_PACKAGE = "rust ==1.95.0"
CACHE = ROOT / ".cache" / "rust"


def environment(env: Environment = os.environ) -> dict[str, str]:
    """`env` with `cargo` on its path: the user's, or else conda-forge's."""
    if not shutil.which("cargo"):
        run(venv.PYTHON, "-m", "tools.packages", "install", CACHE / "toolchain", RUST_PACKAGE)
        env = prepend(env, "PATH", CACHE / "toolchain" / "bin")
    return {**env, "CARGO_TARGET_DIR": str(CACHE / "target")}


def translate(wgsl: Path, suffix: str, *flags: str) -> Path:
    root = CACHE / NAGA
    if not (root / "bin" / "naga").exists():
        run(
            "cargo", "install", "-q", "--debug", "--locked", "--root", root, NAGA, env=environment()
        )
    run(root / "bin" / "naga", *flags, wgsl, wgsl.with_suffix(suffix))
    return wgsl.with_suffix(suffix)


def every_family(folder: Path, tuning: str, env: Environment = os.environ) -> list[Path]:
    """The WGSL of the self-test, with the tiles of one maker's GPUs."""
    command = ("-m", "onnxruntime_ep_reprise", "check", "-o", "backend=webgpu")
    dumping = {**env, "REPRISE_SHADER_DIR": str(folder)}
    run(venv.PYTHON, *command, "-o", f"tuning={tuning}", env=dumping, capture=True)
    return sorted(folder.glob("*.wgsl"))
