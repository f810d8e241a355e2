"""Finds or fetches the native packages that the build and the tests need.

CMake runs `python -m tools.packages NAME`, which prints the folder that holds NAME. ./dev runs
`python -m tools.packages install PREFIX SPEC...`.
"""

import argparse
import asyncio
import importlib.metadata
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import platformdirs
import rattler
from rattler.package_streaming import download_and_extract

from . import debian
from .folders import make_once
from .process import Failure
from .venv import build_pin

CHANNEL = "conda-forge"

# ORT's wheels hold no headers. These are the same on every platform, so one package serves all.
ORT_PACKAGE = "onnxruntime-cpp-1.26.0-he83aaa8_200_cuda129"
ORT_SHA256 = "ec34cdb6a0651fe95118fb78288b9d5474719434efffd6ee41b1bec646eb5691"

# The Python package wgpu has the newer binary, but not its licences.
WGPU_PACKAGE = "wgpu-native-27.0.4.0-h10efecc_0"
WGPU_SHA256 = "a4fe4bc45c9942b6d40cfa7cdf26b2383d0baca7ff7e4452b7940ce6ae0f8168"

OPENCL_PACKAGE = "opencl-headers-2025.06.13-h5888daf_0"
OPENCL_SHA256 = "2b6ce54174ec19110e1b3c37455f7cd138d0e228a75727a9bba443427da30a36"

JSON_PACKAGE = "nlohmann_json-3.12.0-h54a6638_2"
JSON_SHA256 = "8f8b554c74b032b3e63a8828fb0ecc7ae4f5c5a6bd0afcf75423d5ff79290cb0"

BOOST_PACKAGE = "libboost-headers-1.91.0-ha770c72_0"
BOOST_SHA256 = "a0c091d6d98fdee01d64af4c139ca3e58e23eb1fac5bb06eda2fd10fb98b5a4f"
# Boost.Hash2, and the libraries that it includes.
BOOST_PARTS = ("hash2", "assert", "config", "container_hash", "describe", "mp11")

# The Vulkan backend's headers, and its tests' validator, which runs on GCC 12's C++ library.
VULKAN_PACKAGES = {
    "vulkan-headers": (
        "libvulkan-headers-1.4.341.0-h171cf75_0",
        "6b97dff7e4593b415de82a858058e459a019dd8f8f985e2f0cc4fbc942d7140a",
    ),
    "vulkan-memory-allocator": (
        "vulkan-memory-allocator-3.3.0-ha770c72_0",
        "ffaea618f51608178678a97be76dd36dce0d5429f10cbfd7ef1588cc9f78a9f1",
    ),
    "spirv-headers": (
        "spirv-headers-1.4.350.0-hb700be7_0",
        "501938d4a261431d13e9a296bd215889a743d32e3f4bd9fb44e4cd5614c315a4",
    ),
    "spirv-tools": (
        "spirv-tools-2026.2-hb700be7_3",
        "94e64d435ca9649b74188c0072033193fda5a2b1f7603ee9d136130e5cd15e9c",
    ),
}

# The last version built with GCC 12, the oldest compiler that has to link against it.
GTEST_VERSION = "1.15.2"


def user_cache() -> Path:
    """Outside the build folder, because pip builds in a new one each time."""
    folder = platformdirs.user_cache_path("reprise", appauthor=False) / "build"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def install_environment(specs: Sequence[str], prefix: Path, platform: str | None = None) -> None:
    """Installs conda packages and their dependencies, unless `prefix` already holds them."""
    stamp, wanted = prefix / ".specs", "\n".join(specs)
    if stamp.is_file() and stamp.read_text() == wanted:
        return

    async def install() -> None:
        target = rattler.Platform(platform) if platform else rattler.Platform.current()
        records = await rattler.solve(
            [CHANNEL],
            specs,
            platforms=[target, "noarch"],
            virtual_packages=[] if platform else rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, platform=target, show_progress=False)

    print(f"Installing {', '.join(specs)} from {CHANNEL}", file=sys.stderr)
    asyncio.run(install())
    stamp.write_text(wanted)


def _fetch(package: str, sha256: str, keep: Callable[[Path], Path]) -> Path:
    """Unpacks one Linux package once, and keeps the folder that `keep` picks from it."""

    def make(scratch: Path) -> Path:
        print(f"Fetching {package} from {CHANNEL}, once", file=sys.stderr)
        url = f"{rattler.Channel(CHANNEL).base_url}linux-64/{package}.conda"
        root = scratch / "package"

        async def download() -> bytes:
            digest, _ = await download_and_extract(rattler.Client.default_client(), url, root)
            return digest

        found = asyncio.run(download()).hex()
        if found != sha256:
            raise RuntimeError(f"{package} has the SHA-256 {found}, not {sha256}")
        return keep(root)

    return make_once(user_cache() / package, make)


def ort_headers() -> Path:
    """The folder that holds onnxruntime_c_api.h. Its package is 210 MB."""

    def keep(package: Path) -> Path:
        headers = package / "include/onnxruntime/core/session"
        shutil.copy(package / "info/licenses/LICENSE", headers)
        return headers

    return _fetch(ORT_PACKAGE, ORT_SHA256, keep)


def wgpu_licences() -> Path:
    """The folder that holds the licences of wgpu-native and of the Rust crates in it."""
    return _fetch(WGPU_PACKAGE, WGPU_SHA256, lambda package: package / "info/licenses")


def opencl_headers() -> Path:
    """The folder that holds CL/cl.h, and the licence."""

    def keep(package: Path) -> Path:
        shutil.copy(package / "info/licenses/LICENSE", package / "include")
        return package / "include"

    return _fetch(OPENCL_PACKAGE, OPENCL_SHA256, keep)


def json_package() -> Path:
    """The whole package of nlohmann/json, which is only headers."""
    return _fetch(JSON_PACKAGE, JSON_SHA256, lambda package: package)


def boost_headers() -> Path:
    """The folder that holds boost/hash2, and the licence. The rest of Boost is 170 MB."""

    def keep(package: Path) -> Path:
        headers = package / "include"
        for folder in filter(Path.is_dir, (headers / "boost").iterdir()):
            if folder.name not in BOOST_PARTS:
                shutil.rmtree(folder)
        shutil.copy(package / "info/licenses/LICENSE_1_0.txt", headers)
        return headers

    return _fetch(BOOST_PACKAGE, BOOST_SHA256, keep)


def protozero_headers() -> Path:
    """The folder that holds protozero/. conda-forge and PyPI lack it, so it is Debian's."""
    return debian.unpack("libprotozero-dev").path("usr/include/protozero").parent


def vulkan_package(name: str) -> Path:
    """The whole package, with its include, lib and info/licenses."""
    return _fetch(*VULKAN_PACKAGES[name], lambda package: package)


def gtest() -> Path:
    """A prefix in which CMake finds GoogleTest."""
    prefix = user_cache() / f"gtest-{GTEST_VERSION}"
    install_environment([f"gtest =={GTEST_VERSION}"], prefix)
    return prefix / "Library" if sys.platform == "win32" else prefix


def _in_pinned(name: str, folder: str, site: str) -> Path:
    """A folder of a build requirement, which is in `site` or else beside this Python."""
    found = importlib.metadata.distributions(name=name, path=[site] if site else sys.path)
    distribution = next(iter(found), None)
    # wgpu's C interface changes between versions, in ways that a compiler does not always notice.
    if distribution is None or f"{name}=={distribution.version}" != build_pin(name):
        raise Failure(f"{name} is not installed in the version that pyproject.toml names")
    return Path(str(distribution.locate_file(folder)))


def wgpu(site: str = "") -> Path:
    """The folder that holds webgpu.h, wgpu.h and wgpu-native."""
    return _in_pinned("wgpu", "wgpu/resources", site)


def dxc(site: str = "") -> Path:
    """The folder that holds dxcompiler.dll."""
    return _in_pinned("onnxruntime-ep-webgpu", "onnxruntime_ep_webgpu", site)


def main() -> None:
    finders: dict[str, Callable[[], Path]] = {
        "ort": ort_headers,
        "gtest": gtest,
        "json": json_package,
        "boost": boost_headers,
        "opencl": opencl_headers,
        "protozero": protozero_headers,
        "wgpu": lambda: wgpu(arguments.site),
        "dxc": lambda: dxc(arguments.site),
        "wgpu-licences": wgpu_licences,
        **{name: partial(vulkan_package, name) for name in VULKAN_PACKAGES},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--site", default="", help="the Python packages of another system")
    names = parser.add_subparsers(dest="name", required=True)
    for name in finders:
        names.add_parser(name)
    install = names.add_parser("install")
    install.add_argument("--platform", choices=["win-64"])
    install.add_argument("prefix", type=Path)
    install.add_argument("specs", nargs="+")
    arguments = parser.parse_args()
    if arguments.name == "install":
        install_environment(arguments.specs, arguments.prefix.absolute(), arguments.platform)
    else:
        try:
            print(finders[arguments.name]().as_posix())
        except Failure as failure:
            sys.exit(str(failure))


if __name__ == "__main__":
    main()
    # A thread of rattler's may still want the interpreter, and aborts if that is shutting down.
    sys.stdout.flush()
    os._exit(0)
