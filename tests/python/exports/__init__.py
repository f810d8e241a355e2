"""Models exported from PyTorch, cached so that most test runs never import it."""

import ast
import hashlib
import importlib
import os
import warnings
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[3]
PACKAGES = ("torch", "torchvision", "transformers", "onnx", "onnxscript")


def exported(module, function, *arguments):
    """Return the file that `exports.<module>.<function>(path, *arguments)` writes."""
    digest = hashlib.sha256(repr([version(package) for package in PACKAGES]).encode())
    for source in (module, "tracing"):
        # The syntax tree, so that a new comment does not cost minutes of exporting.
        text = Path(__file__).with_name(f"{source}.py").read_text(encoding="utf-8")
        digest.update(ast.dump(ast.parse(text)).encode())
    name = "-".join(map(str, (module, function, *arguments, digest.hexdigest()[:8])))
    path = ROOT / ".cache" / "test-models" / f"{name}.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_stem(f"partial-{os.getpid()}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            getattr(importlib.import_module(f"exports.{module}"), function)(partial, *arguments)
        partial.replace(path)
    return path
