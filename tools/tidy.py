"""Runs clang-tidy in parallel, skipping files that passed and have not changed."""

import hashlib
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import layers, venv
from .build import DEV
from .process import ROOT, Failure, cores, run

# clang cannot read another compiler's precompiled header.
_PRECOMPILED = re.compile(
    r' (-Winvalid-pch|(-Xclang )?-include(-pch)? (-Xclang )?("[^"]*cmake_pch[^"]*"|\S*cmake_pch\S*)'
    r"|/(Yu|Fp|FI)\S*cmake_pch\S*)"
)


def _commands() -> dict[Path, dict[str, str]]:
    entries = json.loads((DEV.folder / "compile_commands.json").read_text())
    return {
        file: entry | {"command": _PRECOMPILED.sub("", entry["command"])}
        for entry in entries
        if any((file := Path(entry["file"])).is_relative_to(ROOT / f) for f in ("src", "tests"))
    }


def _fingerprint(file: Path, settings: str) -> str:
    """Covers the file, the project's headers that it reaches, and the checks that apply."""
    digest = hashlib.sha256(settings.encode())
    roots = [ROOT / "src", ROOT / "include", ROOT / "tests" / "cpp"]
    configurations = [f / ".clang-tidy" for f in file.parents if (f / ".clang-tidy").is_file()]
    for path in [*configurations, *sorted(layers.reached(file, roots))]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def check() -> None:
    DEV.configure()
    commands = _commands()
    passed = ROOT / ".cache" / "clang-tidy"
    passed.mkdir(parents=True, exist_ok=True)
    database = DEV.folder / "tidy"
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(commands.values())))

    tool = venv.program("clang-tidy")
    # pyproject.toml pins WebGPU's headers; the command's paths name the other packages' versions.
    versions = run(tool, "--version", capture=True) + str(venv.build_requirements())
    stamps = {f: passed / _fingerprint(f, versions + e["command"]) for f, e in commands.items()}
    changed = [file for file, stamp in stamps.items() if not stamp.exists()]

    def passes(file: Path) -> bool:
        done = subprocess.run([tool, "--quiet", "-p", database, file], capture_output=True)
        if done.returncode == 0:
            stamps[file].touch()
        else:
            print((done.stdout or done.stderr).decode(errors="replace"), flush=True)
        return done.returncode == 0

    changed.sort(key=lambda file: -file.stat().st_size)  # So that no long one runs last, alone.
    with ThreadPoolExecutor(cores()) as pool:
        failed = list(pool.map(passes, changed)).count(False)
    print(f"clang-tidy: {len(commands)} files, {len(changed)} checked again, {failed} failed")
    if failed:
        raise Failure(f"clang-tidy rejects {failed} files")
