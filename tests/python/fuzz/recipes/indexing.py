"""Operators that choose values by index or by order."""

import math

import numpy as np

from ..builder import BOOL, F32, I32, I64, fixed, is_fixed, ranks
from .recipe import recipe


@recipe("Gather", 4)
def gather(g):
    x = g.pick(ranks(1, 5))
    axis = g.axis(x.rank)
    g.add(x, g.indices(g.shape(g.randint(0, 2)), x.dims[axis]), axis=axis)


def _no_larger(g, dims):
    return [fixed(g.randint(1, min(dim))) if min(dim) and g.chance(0.2) else dim for dim in dims]


@recipe("GatherElements")
def gather_elements(g):
    x = g.pick(ranks(1))
    axis, dims = g.axis(x.rank), _no_larger(g, x.dims)
    dims[axis] = g.dim()
    g.add(x, g.indices(dims, x.dims[axis]), axis=axis)


def _coordinates(g, dims, bounds, unique=False):
    g.require(all(min(bound) > 0 for bound in bounds))

    def make(shape, run):
        sizes = [bound[run] for bound in bounds]
        flat = g.numbers.choice(math.prod(sizes), shape[:-1], replace=not unique)
        found = np.stack(np.unravel_index(flat, sizes), -1)
        return found - np.array(sizes) * g.numbers.integers(0, 2, shape)

    return g.made(I64, [*dims, fixed(len(bounds))], make, steady=all(map(is_fixed, bounds)))


@recipe("GatherND")
def gather_nd(g):
    x = g.pick(ranks(1, 5))
    batch = g.randrange(x.rank) if g.opset >= 12 and g.flag() else 0
    bounds = x.dims[batch : g.randint(batch + 1, x.rank)]
    indices = _coordinates(g, x.dims[:batch] + g.shape(g.randint(0, 2)), bounds)
    g.add(x, indices, batch_dims=batch)


def _reduction(g):
    """Without one, the result for a repeated index is undefined."""
    choices = ("add", "mul", "max", "min")[: 4 if g.opset >= 18 else 2]
    return g.maybe(g.choice(choices)) if g.opset >= 16 else None


@recipe("ScatterElements ScatterElements Scatter", 2)
def scatter_elements(g):
    x = g.pick(ranks(1))
    axis, dims, reduction = g.axis(x.rank), _no_larger(g, x.dims), _reduction(g)
    if reduction:
        dims[axis] = g.dim()
        indices = g.indices(dims, x.dims[axis])
    else:

        def make(shape, run):
            whole = list(shape)
            whole[axis] = x.dims[axis][run]
            return g.numbers.random(whole).argsort(axis).take(np.arange(shape[axis]), axis)

        indices = g.made(g.choice((I32, I64)), dims, make, steady=is_fixed(x.dims[axis]))
    g.add(x, indices, g.new(x.dtype, dims), axis=axis, reduction=reduction)


@recipe("ScatterND", 2)
def scatter_nd(g):
    x, reduction = g.pick(ranks(1, 5)), _reduction(g)
    depth = g.randint(1, x.rank)
    places = math.prod(map(min, x.dims[:depth]))
    dims = g.shape(g.randint(1, 2)) if reduction else [fixed(g.randint(0, min(places, 9)))]
    indices = _coordinates(g, dims, x.dims[:depth], unique=not reduction)
    g.add(x, indices, g.new(x.dtype, dims + x.dims[depth:]), reduction=reduction)


@recipe("TensorScatter")
def tensor_scatter(g):
    x = g.pick(ranks(2))
    axis, mode = g.randrange(1, x.rank), g.choice(("linear", "circular"))
    dims = x.dims
    g.require(min(dims[axis]) > 0)
    dims[axis] = fixed(g.randint(1, min(dims[axis])))
    room = tuple(size - (dims[axis][0] - 1) * (mode == "linear") for size in x.dims[axis])
    starts = g.indices(dims[:1], room, I64, negative=False)
    g.add(x, g.new(x.dtype, dims), g.maybe(starts, 0.8), axis=axis, mode=mode)


@recipe("OneHot")
def one_hot(g):
    x, depth = g.pick(ranks(0, 4), (I32, I64)), g.randint(1, 9)
    g.require(g.opset >= 11)
    values = g.given(np.array([g.randint(-1, 0), 3], g.choice((F32, I32, I64))))
    g.add(x, g.given(np.array(depth, I64)), values, axis=g.axis(x.rank + 1))


@recipe("ArgMax ArgMin Hardmax", 3)
def arg(g):
    x = g.pick(ranks(1))
    axis = g.axis(x.rank)
    g.require(min(x.dims[axis]) > 0)
    g.add(x, axis=g.spell_for(x, axis), keepdims=g.flag(), select_last_index=g.flag())


@recipe("TopK", 2)
def top(g):
    x = g.pick(ranks(1))
    axis = g.axis(x.rank)
    k = g.randint(0, min(x.dims[axis]))
    g.add(x, outputs=2, axis=axis, largest=g.flag(), k=k, K=[k])


@recipe("NonZero")
def non_zero(g):
    g.add(g.pick(ranks(1)))


@recipe("Compress")
def compress(g):
    x = g.pick(ranks(1))
    axis = g.maybe(g.axis(x.rank), 0.8)
    g.add(x, g.new(BOOL, _no_larger(g, [x.dims[axis or 0]])), axis=axis)


@recipe("Unique", 0.5)
def unique(g):
    x = g.pick(ranks(1))
    g.add(x, outputs=g.randint(1, 4), sorted=g.flag(), axis=g.maybe(g.axis(x.rank)))


@recipe("NonMaxSuppression", 0.7)
def suppress(g):
    batch, classes, count = fixed(g.randint(1, 2)), fixed(g.randint(1, 3)), g.dim()
    g.add(
        # Whole corners keep every overlap well away from this threshold.
        g.made(F32, [batch, count, fixed(4)], lambda shape, _: g.numbers.integers(0, 7, shape)),
        g.new(F32, [batch, classes, count], 0),
        g.given(np.array([g.randint(0, 9)], I64), 0.5),
        g.given(np.array([0.3137], F32), 0.5),
        g.maybe(g.given(np.array([0.1], F32), 0.5)),
        center_point_box=g.flag(),
    )
