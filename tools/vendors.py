"""Mesa's shader compilers for GPUs that are not here. A shim stands in for the kernel's driver, so
pipelines are built and nothing runs."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from . import debian

_LIBRARIES = "usr/lib/x86_64-linux-gnu"


@dataclass(frozen=True)
class Gpu:
    shim: str
    driver: str
    variables: dict[str, str]

    def python(self) -> list[str]:
        """This Python, on the newer C library that the drivers need."""
        libraries = _root() / _LIBRARIES
        shim = libraries / f"lib{self.shim}_noop_drm_shim.so"
        loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
        return [*map(str, loader), "--preload", str(shim), sys.executable]

    def environment(self, scratch: Path) -> dict[str, str]:
        library = _root() / _LIBRARIES / f"libvulkan_{self.driver}.so"
        manifest = {"library_path": str(library), "api_version": "1.4.0"}
        file = scratch / "driver.json"
        file.write_text(json.dumps({"file_format_version": "1.0.1", "ICD": manifest}))
        return {"VK_DRIVER_FILES": str(file), "VK_INSTANCE_LAYERS": "", **self.variables}


GPUS = {
    "RDNA 3": Gpu("amdgpu", "radeon", {"AMDGPU_GPU_ID": "navi31"}),
    "Vega": Gpu("amdgpu", "radeon", {"AMDGPU_GPU_ID": "renoir"}),
    "Apple M1": Gpu("asahi", "asahi", {}),
    "Adreno 740": Gpu("freedreno", "freedreno", {"FD_GPU_ID": "740"}),
}


def _root() -> Path:
    """Debian 13's Mesa has no shim for Apple's GPUs."""
    return debian.unpack_system("mesa", "testing", "amd64", "mesa-drm-shim", "mesa-vulkan-drivers")
