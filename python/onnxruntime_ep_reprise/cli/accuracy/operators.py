"""Take the place of those in ONNX's reference, which goes by the names of the classes."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference.op_run import OpRun
from onnx.reference.ops_optimized import op_conv_optimized

from ..tensors import Tensor


class Erf(OpRun):
    """ONNX's own rounds to float32."""

    op_domain = ""

    def _run(self, x: Tensor) -> tuple[Tensor]:
        return (np.vectorize(math.erf, otypes=[x.dtype])(x),)


class Conv(OpRun):
    """ONNX's own loops over the groups in Python, which takes seconds for a depthwise one."""

    op_domain = ""

    def _run(self, x: Tensor, w: Tensor, bias: Tensor | None = None, **given: Any) -> Any:
        if given["auto_pad"] not in (None, "NOTSET"):
            theirs: Any = op_conv_optimized.Conv(self.onnx_node, self.run_params)
            return theirs.run(x, w, bias)
        rank, groups = x.ndim - 2, given["group"]
        pads = given["pads"] or [0] * 2 * rank
        strides, dilations = (given[name] or [1] * rank for name in ("strides", "dilations"))
        padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
        spans = [(size - 1) * step + 1 for size, step in zip(w.shape[2:], dilations, strict=True)]
        spatial = range(2, 2 + rank)
        windows = sliding_window_view(padded, tuple(spans), tuple(spatial))
        windows = windows[:, :, *(slice(None, None, step) for step in (*strides, *dilations))]
        sizes = windows.shape[2 : 2 + rank]
        # im2col: batch, group, the group's channels and taps, positions.
        columns = np.moveaxis(windows, spatial, range(-rank, 0))
        columns = columns.reshape(len(x), groups, -1, math.prod(sizes))
        y = (w.reshape(groups, len(w) // groups, -1) @ columns).reshape(len(x), len(w), *sizes)
        return (y if bias is None else y + bias.reshape(-1, *[1] * rank),)
