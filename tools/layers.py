"""Checks that includes under src/ go one way, and that each outside API has one user."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# A folder may include itself, the folders named here, and whatever those may include.
LAYERS: dict[str, tuple[str, ...]] = {
    "base": (),
    "shape": ("base",),
    "ir": ("shape",),
    "onnx": ("ir",),
    "ops": ("onnx",),
    "passes": ("ir",),
    "shader": ("base",),
    "kernels": ("ir", "shader"),
    "plan": ("passes", "kernels"),
    "device": ("shader",),
    "trace": ("base",),
    "runtime": ("plan", "device", "trace"),
    "engine": ("ops", "runtime"),
    "provider": ("engine",),
    "web": ("engine",),
}

# The only folder that may see each API's headers, directly or through another header.
API_OWNERS = {
    r"(.*/)?onnxruntime.*": "provider",
    r"(.*/)?(webgpu|wgpu)\.h": "device/webgpu",
    r"vulkan/.*|(vma/)?vk_mem_alloc\.h": "device/vulkan",
    r"protozero/.*": "onnx/reader",
    r"spirv/.*": "shader/spirv",
    r"(CL|OpenCL)/.*": "device/opencl",
}

SUFFIXES = (".c", ".cpp", ".h", ".hpp", ".inc")

_INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


@dataclass(frozen=True)
class Include:
    line: int
    name: str
    file: Path | None  # None for a header from outside the project.


def sources(*folders: Path) -> list[Path]:
    return sorted(p for folder in folders for p in folder.rglob("*") if p.suffix in SUFFIXES)


def includes(file: Path, roots: Sequence[Path]) -> list[Include]:
    found = []
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        if match := _INCLUDE.match(line):
            quote, name = match.groups()
            folders = [file.parent, *roots] if quote == '"' else roots
            candidates = (Path(os.path.normpath(folder / name)) for folder in folders)
            found.append(Include(number, name, next(filter(Path.is_file, candidates), None)))
    return found


def reached(file: Path, roots: Sequence[Path]) -> dict[Path, list[Include]]:
    """`file` and every header of the project that it reaches, each with its includes."""
    found: dict[Path, list[Include]] = {}
    pending = [file]
    while pending:
        path = pending.pop()
        if path not in found:
            found[path] = includes(path, roots)
            pending += [include.file for include in found[path] if include.file]
    return found


def allowed(layer: str) -> set[str]:
    return {layer}.union(*map(allowed, LAYERS[layer]))


def _file_violations(file: Path, src: Path) -> Iterator[str]:
    def shown(path: Path) -> str:
        return path.relative_to(src.parent).as_posix()

    layer = file.relative_to(src).parts[0]
    if layer not in LAYERS:
        yield f"{shown(file)}: is in none of the folders that tools/layers.py names"
        return
    headers = reached(file, [src])
    for include in headers[file]:
        if include.file and include.file.is_relative_to(src):
            target = include.file.relative_to(src).parts[0]
            if target not in allowed(layer):
                yield f"{shown(file)}:{include.line}: {layer} may not include {target}"
    for header, found in headers.items():
        for include in (include for include in found if not include.file):
            for pattern, owner in API_OWNERS.items():
                if re.fullmatch(pattern, include.name) and not file.is_relative_to(src / owner):
                    where = f":{include.line}:" if header == file else f": through {shown(header)},"
                    yield f"{shown(file)}{where} only src/{owner} may include {include.name}"


def violations(src: Path) -> list[str]:
    return [text for file in sources(src) for text in _file_violations(file, src)]
