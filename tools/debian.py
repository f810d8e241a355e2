"""Debian's programs for the tests, unpacked under .cache. It needs no root."""

import os
import shutil
import sys
import sysconfig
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


def _download(packages: tuple[str, ...], folder: Path) -> list[Path]:
    """Runs apt with the system's sources, and with lists and a cache of its own."""
    if shutil.which("apt-get") is None:
        raise Failure(f"these tests need apt-get, to fetch Debian's {', '.join(packages)}")
    for part in ("lists", "archives"):
        (folder / part / "partial").mkdir(parents=True)
    settings = {
        "Dir::State::lists": folder / "lists",
        "Dir::Cache": folder,
        "Debug::NoLocking": "true",
        "Acquire::Retries": 3,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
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
        for archive in _download(packages, scratch):
            run("dpkg-deb", "--extract", archive, root)
        _complete(root)
        return root

    return Tree(make_once(ROOT / ".cache" / "debian" / "_".join(packages), make))
