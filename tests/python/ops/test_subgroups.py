"""Reductions give the same results with subgroups of any size, and with none."""

import pytest

import onnxruntime_ep_reprise as reprise
from graphs import Graph, bools, integers, ints, normal
from harness import BACKEND, DEFAULT_OPTIONS, check_static, in_subprocess

ATTENTION = "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)"


def graphs():
    for width in (20, 3000):
        yield Graph("y = Softmax(x)", x=normal(3, width))
    yield Graph("y = ArgMax<axis = 1>(x)", x=integers(0, 5, 3, 2000, dtype="float32"))
    yield Graph("y = ReduceSum(x, axis)", x=integers(-(2**40), 2**40, 700, 3), axis=ints(0))
    yield Graph("y = ReduceMin(x, axis)", x=bools(40, 9), axis=ints(1))
    for head in (16, 48):
        q, k, v = normal(1, 2, 40, head), normal(1, 2, head, 70), normal(1, 2, 70, head)
        yield Graph(ATTENTION, q=q, k=k, v=v)


def reduces(subgroup):
    """`subgroup` is the size that the shaders have to shuffle with, or None for any."""
    sessions = [check_static(graph) for graph in graphs()]
    shaders = "".join(each["shader"] for session in sessions for each in session.dispatches)
    if subgroup is not None:
        assert ("subgroupShuffleXor" in shaders) == (subgroup > 1)
        assert (f"gl_SubgroupID * {subgroup}u" in shaders) == (subgroup > 1)


def test_with_the_devices_own_subgroups():
    reduces(None if BACKEND == "vulkan" and "limits" not in DEFAULT_OPTIONS else 1)


@pytest.mark.full
@pytest.mark.parametrize(("bits", "subgroup"), [(128, 1), (256, 8), (512, 16)])
def test_with_each_size_that_lavapipe_has(bits, subgroup):
    """A workgroup there has at most 32 subgroups, so those of 4 are too small to be used."""
    reprise.register()
    on_lavapipe = "llvmpipe" in reprise.devices()[0]["name"]
    width = {"LP_NATIVE_VECTOR_WIDTH": str(bits)}
    in_subprocess(reduces, subgroup if on_lavapipe else None, REPRISE_BACKEND="vulkan", **width)
