"""Finds or fetches the native packages that the build and the tests need.

CMake runs `python -m tools.packages NAME`, which prints the folder that holds NAME. ./dev runs
`python -m tools.packages install PREFIX SPEC...`.
"""

import argparse
import asyncio
import importlib.metadata
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import platformdirs
import rattler
from rattler.package_streaming import download_and_extract

from .venv import build_requirements

CHANNEL = "conda-forge"

# ORT's wheels hold no headers. These are the same on every platform, so one package serves all.
ORT_PACKAGE = "onnxruntime-cpp-1.26.0-he83aaa8_200_cuda129"
ORT_SHA256 = "ec34cdb6a0651fe95118fb78288b9d5474719434efffd6ee41b1bec646eb5691"

# The last version built with GCC 12, the oldest compiler that has to link against it.
GTEST_VERSION = "1.15.2"


def user_cache() -> Path:
    """Outside the build folder, because pip builds in a new one each time."""
    folder = platformdirs.user_cache_path("reprise", appauthor=False) / "build"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def install_environment(specs: Sequence[str], prefix: Path) -> None:
    """Installs conda packages and their dependencies, unless `prefix` already holds them."""
    stamp, wanted = prefix / ".specs", "\n".join(specs)
    if stamp.is_file() and stamp.read_text() == wanted:
        return

    async def install() -> None:
        records = await rattler.solve(
            [CHANNEL], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)

    print(f"Installing {', '.join(specs)} from {CHANNEL}", file=sys.stderr)
    asyncio.run(install())
    stamp.write_text(wanted)


def ort_headers() -> Path:
    """The folder that holds onnxruntime_c_api.h."""
    target = user_cache() / ORT_PACKAGE
    if target.is_dir():
        return target
    print(f"Fetching {ORT_PACKAGE} from {CHANNEL} for its headers (210 MB, once)", file=sys.stderr)
    url = f"{rattler.Channel(CHANNEL).base_url}linux-64/{ORT_PACKAGE}.conda"
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        package = Path(scratch, "package")

        async def download() -> bytes:
            sha256, _ = await download_and_extract(rattler.Client.default_client(), url, package)
            return sha256

        found = asyncio.run(download()).hex()
        if found != ORT_SHA256:
            raise RuntimeError(f"{ORT_PACKAGE} has the SHA-256 {found}, not {ORT_SHA256}")
        headers = package / "include/onnxruntime/core/session"
        shutil.copy(package / "info/licenses/LICENSE", headers)
        try:
            headers.rename(target)  # All or nothing, so an interrupted fetch leaves no half.
        except OSError:
            if not target.is_dir():  # Otherwise another build got there first.
                raise
    return target


def gtest() -> Path:
    """A prefix in which CMake finds GoogleTest."""
    prefix = user_cache() / f"gtest-{GTEST_VERSION}"
    install_environment([f"gtest =={GTEST_VERSION}"], prefix)
    return prefix / "Library" if sys.platform == "win32" else prefix


def wgpu() -> Path:
    """The folder that holds webgpu.h, wgpu.h and wgpu-native."""
    distribution = importlib.metadata.distribution("wgpu")
    # The C interface changes between versions, in ways that a compiler does not always notice.
    if f"wgpu=={distribution.version}" not in build_requirements():
        raise RuntimeError(f"wgpu {distribution.version} is not the version in pyproject.toml")
    return Path(str(distribution.locate_file("wgpu/resources")))


def main() -> None:
    finders: dict[str, Callable[[], Path]] = {"ort": ort_headers, "gtest": gtest, "wgpu": wgpu}
    parser = argparse.ArgumentParser(description=__doc__)
    names = parser.add_subparsers(dest="name", required=True)
    for name in finders:
        names.add_parser(name)
    install = names.add_parser("install")
    install.add_argument("prefix", type=Path)
    install.add_argument("specs", nargs="+")
    arguments = parser.parse_args()
    if arguments.name == "install":
        install_environment(arguments.specs, arguments.prefix.absolute())
    else:
        print(finders[arguments.name]().as_posix())


if __name__ == "__main__":
    main()
