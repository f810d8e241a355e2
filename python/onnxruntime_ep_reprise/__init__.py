"""Reprise: an ONNX Runtime execution provider that compiles models for any GPU.

import onnxruntime as ort
import onnxruntime_ep_reprise as reprise

reprise.register()
session = ort.InferenceSession("model.onnx", providers=["RepriseExecutionProvider"])
"""

from ._library import (
    Backend,
    Device,
    Graph,
    Operator,
    Stats,
    backends,
    devices,
    get_library_path,
    operators,
    stats,
)
from ._registration import get_ep_name, get_ep_names, register

__all__ = [
    "Backend",
    "Device",
    "Graph",
    "Operator",
    "Stats",
    "backends",
    "devices",
    "get_ep_name",
    "get_ep_names",
    "get_library_path",
    "operators",
    "register",
    "stats",
]
