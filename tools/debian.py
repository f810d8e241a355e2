"""Debian's programs for the tests, unpacked under .cache. It needs no root."""

import hashlib
import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .folders import make_once
from .process import ROOT, Environment, Failure, prepend, run

LIBRARIES = Path("usr/lib", sysconfig.get_config_var("MULTIARCH") or "")


@dataclass(frozen=True)
class Tree:
    """Some packages, and those of their dependencies that the system lacks."""

    root: Path

    def path(self, name: str | Path) -> Path:
        """The file that a package installs as /`name`."""
        for root in (self.root, Path("/")):
            if (root / name).exists():
                return root / name
        raise Failure(f"neither {self.root} nor the system has {name}")

    def environment(self, env: Environment = os.environ) -> dict[str, str]:
        env = prepend(env, "PATH", self.root / "usr/bin")
        # Some libraries look for their private parts by an absolute path.
        private = sorted({file.parent for file in (self.root / LIBRARIES).glob("*/lib*.so*")})
        shared = (self.root / LIBRARIES, self.root / "lib" / LIBRARIES.name, self.root / "usr/lib")
        return prepend(env, "LD_LIBRARY_PATH", *shared, *private)


def _apt_get(*words: str | Path) -> list[str | Path]:
    if shutil.which("apt-get") is None:
        raise Failure("these tests need apt-get, to fetch Debian's packages")
    return ["apt-get", "-qq", *words]


def _download(packages: tuple[str, ...], folder: Path, more: Mapping[str, object]) -> list[Path]:
    """Runs apt with the system's sources, and with lists and a cache of its own."""
    for part in ("lists", "archives"):
        (folder / part / "partial").mkdir(parents=True)
    settings = {
        "Dir::State::lists": folder / "lists",
        "Dir::Cache": folder,
        "Debug::NoLocking": "true",
        "Acquire::Retries": 3,
        **more,
    }
    apt = _apt_get(*(f"-o{name}={value}" for name, value in settings.items()))
    try:
        run(*apt, "update", to_stderr=True)
    except Failure as failure:
        # The source that failed may not be one that these packages come from.
        print(failure, file=sys.stderr)
    run(*apt, "install", "--download-only", "--no-install-recommends", *packages, to_stderr=True)
    return sorted((folder / "archives").glob("*.deb"))


def _complete(root: Path) -> None:
    """Links in what the system has of the tree's private folders.

    A program looks for its parts beside itself, and they may be in a package that is installed.
    """
    for private in (root / "usr/lib").glob("*/"):
        if private == root / LIBRARIES or private.is_symlink():
            continue
        for folder in [private, *private.rglob("*/")]:
            for entry in Path("/", folder.relative_to(root)).glob("*"):
                if not folder.is_symlink() and not os.path.lexists(folder / entry.name):
                    (folder / entry.name).symlink_to(entry)


def unpack(*packages: str) -> Tree:
    """Fetches the packages, unless that was done before."""

    def make(scratch: Path) -> Path:
        print(f"Unpacking Debian's {', '.join(packages)} into .cache/debian", file=sys.stderr)
        scratch.chmod(0o755)  # Run by root, apt downloads as a user of its own.
        root = scratch / "root"
        root.mkdir()
        for archive in _download(packages, scratch, {}):
            run("dpkg-deb", "--extract", archive, root)
        _complete(root)
        return root

    return Tree(make_once(ROOT / ".cache" / "debian" / "_".join(packages), make))


def _mirror() -> str:
    """Where the system gets Debian from."""
    fields = "$(RELEASE) $(REPO_URI)"
    listed = run(*_apt_get("indextargets", "--no-release-info", "--format", fields), capture=True)
    system = platform.freedesktop_os_release()
    for release, _, address in (line.partition(" ") for line in listed.splitlines()):
        if system["ID"] == "debian" and release == system.get("VERSION_CODENAME"):
            return address
    raise Failure("these tests need Debian, for packages of its other releases and processors")


def unpack_system(name: str, suite: str, architecture: str, *packages: str) -> Path:
    """The root of a tree with all that the packages need, down to their own C library."""

    def make(scratch: Path) -> Path:
        print(f"Unpacking {', '.join(packages)} of Debian {suite}, once", file=sys.stderr)
        scratch.chmod(0o755)
        keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (scratch / "sources.list").write_text(f"deb [signed-by={keys}] {_mirror()} {suite} main")
        (scratch / "status").touch()
        settings = {
            "Dir::Etc::SourceList": scratch / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::status": scratch / "status",
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
        }
        root = scratch / "root"
        (root / "usr/lib").mkdir(parents=True)
        for archive in _download(packages, scratch, settings):
            run("dpkg-deb", "--extract", archive, root)
        if not (root / "lib").exists():
            (root / "lib").symlink_to("usr/lib")
        return root

    digest = hashlib.sha256(" ".join([suite, architecture, *packages]).encode()).hexdigest()
    return make_once(ROOT / ".cache" / "debian" / f"{name}-{digest[:8]}", make)
