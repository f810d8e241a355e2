"""The variables through which the default reaches the Pythons that a process starts."""

import os
from collections.abc import MutableMapping
from pathlib import Path

ANNOUNCED = "_REPRISE_ANNOUNCED"
_STARTUP = str(Path(__file__).absolute().with_name("startup"))


def _other_folders(environment: MutableMapping[str, str]) -> list[str]:
    path = environment.get("PYTHONPATH")
    return [folder for folder in path.split(os.pathsep) if folder != _STARTUP] if path else []


def include(environment: MutableMapping[str, str]) -> None:
    environment["PYTHONPATH"] = os.pathsep.join([_STARTUP, *_other_folders(environment)])
    # Adding a variable later, beside a driver's threads, could move the table that they read.
    environment.setdefault(ANNOUNCED, "0")


def exclude(environment: MutableMapping[str, str]) -> bool:
    """Returns whether they were included."""
    if _STARTUP not in environment.get("PYTHONPATH", "").split(os.pathsep):
        return False
    environment["PYTHONPATH"] = os.pathsep.join(_other_folders(environment))
    return True
