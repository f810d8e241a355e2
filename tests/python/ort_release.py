"""ONNX Runtime laid out as in its release archives, for programs that link to it."""

import os

from tools import packages


def lay_out(folder):
    (folder / "lib").mkdir(parents=True)
    (folder / "include").symlink_to(packages.ort_headers())
    for name in ("libonnxruntime.so", "libonnxruntime.so.1"):
        (folder / "lib" / name).symlink_to(os.environ["REPRISE_ORT_LIBRARY"])
    return folder
