"""Operators that move values about."""

import numpy as np

from ..builder import I64, elements, fixed, is_fixed, ranks
from .recipe import recipe

_FAR = 2**63 - 1


@recipe("Transpose", 7)
def transpose(g):
    x = g.pick(ranks(2))
    g.add(x, perm=g.maybe(g.sample(range(x.rank), x.rank), 0.85))


def _regroup(g, dims):
    """Split fixed axes into factors, then merge some neighbours."""
    factors = []
    for dim in dims:
        divisors = [d for d in range(2, dim[0]) if dim[0] % d == 0] if is_fixed(dim) else []
        if divisors and g.flag():
            divisor = g.choice(divisors)
            factors += [fixed(divisor), fixed(dim[0] // divisor)]
        else:
            factors += [dim, fixed(1)] if g.chance(0.1) else [dim]
    if g.chance(0.3):
        g.shuffle(factors)
    merged = []
    for dim in factors:
        merged.append(elements([merged.pop(), dim]) if merged and g.chance(0.4) else dim)
    return merged


@recipe("Reshape", 7)
def reshape(g):
    x = g.pick()
    dims, allowzero = _regroup(g, x.dims), g.opset >= 14 and g.chance(0.3)
    for axis, (old, new) in enumerate(zip(x.dims, dims, strict=False)):
        if old == new and not allowzero and g.chance(0.3):
            dims[axis] = fixed(0)
    moving = [axis for axis, dim in enumerate(dims) if not is_fixed(dim)] or range(len(dims))
    if dims and g.chance(0.6):
        dims[g.choice(moving)] = fixed(-1)
    g.add(x, g.sizes(dims), allowzero=1 if allowzero else None)


@recipe("Flatten")
def flatten(g):
    x = g.pick(ranks(1))
    g.add(x, axis=g.choice((g.axis(x.rank), x.rank)))


@recipe("Squeeze")
def squeeze(g):
    x = g.pick(where=lambda value: fixed(1) in value.dims)
    ones = [g.spell(axis, x.rank) for axis, dim in enumerate(x.dims) if dim == fixed(1)]
    g.add(x, axes=g.maybe(g.sample(ones, g.randint(1, len(ones))), 0.8))


@recipe("Unsqueeze", 2)
def unsqueeze(g):
    x, count = g.pick(ranks(0, 4)), g.randint(1, 2)
    rank = x.rank + count
    g.add(x, axes=[g.spell(axis, rank) for axis in g.sample(range(rank), count)])


@recipe("Expand", 2)
def expand(g):
    x = g.pick(ranks(0, 5))
    dims = [g.dim() if dim == fixed(1) else g.choice((dim, fixed(1))) for dim in x.dims]
    g.add(x, g.sizes(g.choice((dims, [g.dim(), *dims], dims[1:]))))


@recipe("Tile")
def tile(g):
    x = g.pick(ranks(1))
    g.add(x, repeats=[g.choice((1,) * 9 + (2, 2, 2, 3, 3, 0)) for _ in range(x.rank)])


@recipe("Slice", 6)
def slice_(g):
    x = g.pick(ranks(1))
    axes, starts, ends, steps = g.axes(x.rank)[:3], [], [], []
    for axis in axes:
        size = max(x.dims[axis])
        step = g.choice((1, 1, 1, 2, 3, -1, -2)) if g.opset >= 10 else 1
        low = g.choice((0, 0, 1, -_FAR, g.randint(-size - 1, size // 2)))
        high = g.choice((_FAR, _FAR, -1, size, g.randint(size // 2, size + 1)))
        starts.append(low if step > 0 else min(high, _FAR - 1))
        ends.append(high if step > 0 else low)
        steps.append(step)
    g.add(x, starts=starts, ends=ends, axes=axes, steps=None if set(steps) == {1} else steps)


@recipe("Concat", 5)
def concat(g):
    x = g.pick(ranks(1))
    axis = g.axis(x.rank)

    def with_size(dims, size):
        return [size if each == axis % x.rank else dim for each, dim in enumerate(dims)]

    parts = [x]
    for _ in range(g.choice((0, 1, 1, 1, 1, 2, 2, 3, 12))):
        fitting = [
            value
            for value in g.pool
            if value.dtype == x.dtype and with_size(value.dims, 0) == with_size(x.dims, 0)
        ]
        parts.append(g.choice(fitting) if g.flag() else g.new(x.dtype, with_size(x.dims, g.dim())))
    g.shuffle(parts)
    g.add(*parts, axis=axis)


@recipe("Split", 3)
def split(g):
    x = g.pick(ranks(1))
    axis, count = g.axis(x.rank), g.choice((1, 2, 2, 2, 3, 3, 10))
    dim = x.dims[axis]
    if is_fixed(dim) and g.flag():
        cuts = sorted(g.randint(0, dim[0]) for _ in range(count - 1))
        g.add(x, outputs=count, axis=axis, split=np.diff([0, *cuts, dim[0]]))
    else:
        g.add(x, outputs=count, axis=axis, num_outputs=count)


@recipe("Pad", 4)
def pad(g):
    x = g.pick(ranks(1))
    mode = g.choice(("constant", "constant", "reflect", "edge", "wrap")[: 4 + (g.opset >= 19)])
    axes = g.maybe(g.axes(x.rank)) if g.opset >= 18 else None
    sizes = [min(x.dims[axis]) for axis in axes or range(x.rank)]
    pads = [g.choice((0, 0, 0, 1, 1, 2, 3, -1)) for _ in sizes * 2]
    if mode == "constant":
        pads = [max(each, -(size // 2)) for each, size in zip(pads, sizes * 2, strict=True)]
    else:  # ONNX does not say whether these modes crop or pad first.
        most = [size - (mode == "reflect") for size in sizes * 2]
        pads = [max(min(each, size), 0) for each, size in zip(pads, most, strict=True)]
    value = g.maybe(np.array(g.randint(0, 5), x.dtype))
    g.add(x, pads=pads, mode=mode, constant_value=value, value=value, axes=axes)


@recipe("Trilu")
def trilu(g):
    g.add(g.pick(ranks(2)), k=g.maybe(g.randint(-4, 4)), upper=g.flag())


@recipe("DepthToSpace SpaceToDepth")
def blocks(g):
    block = g.choice((1, 2, 2, 3))
    factors = (1, block * block, 1, 1) if g.op == "DepthToSpace" else (1, 1, block, block)

    def fits(value):
        return all(n % f == 0 for dim, f in zip(value.dims, factors, strict=True) for n in dim)

    if not any(value.rank == 4 and fits(value) for value in g.pool):
        dims = [elements([dim, fixed(f)]) for dim, f in zip(g.shape(4), factors, strict=True)]
        g.pool.append(g.new(g.dtype(), dims, 0))
    g.add(g.pick([4], where=fits), blocksize=block, mode=g.choice(("DCR", "CRD")))


@recipe("CenterCropPad", 0.5)
def center(g):
    x = g.pick(ranks(1))
    axes = g.axes(x.rank)
    g.add(x, shape=[g.randint(1, 9) for _ in axes], axes=axes)


@recipe("ReverseSequence", 0.5)
def reverse(g):
    x, time = g.pick(ranks(2)), g.flag()
    bound = tuple(size + 1 for size in x.dims[time])
    lengths = g.indices([x.dims[1 - time]], bound, I64, negative=False)
    g.add(x, lengths, time_axis=time, batch_axis=1 - time)
