"""Convolutions, pooling, resampling and Fourier transforms."""

import math

import numpy as np

from ..builder import F32, FLOATS, I64, TYPES, elements, fixed, is_fixed, ranks
from .recipe import recipe

_IMAGE_RANKS = (3, 4, 4, 4, 5)


def pick_image(g, rank=_IMAGE_RANKS, types=TYPES):
    """Only the batch may be empty."""
    return g.pick(rank, types, lambda value: min(elements(value.dims[1:])) > 0)


def window(g, x, dilated=True):
    """The attributes of a window that fits the padded image."""
    auto_pad = g.choice((None,) * 5 + ("SAME_UPPER", "SAME_LOWER", "VALID"))
    kernel, dilations, before, after = [], [], [], []
    for dim in x.dims[2:]:
        size = g.choice((1, 1, 2, 3, 3, 3, 4, 5))
        dilation = g.choice((1, 1, 1, 2)) if dilated and not auto_pad else 1
        pads = [0 if auto_pad else g.randint(0, min(size - 1, 2)) for _ in range(2)]
        if (size - 1) * dilation >= min(dim) + sum(pads) or dilation > min(dim):
            size, pads = 1, [0, 0]
        for each, value in zip(
            (kernel, dilations, before, after), (size, dilation, *pads), strict=True
        ):
            each.append(value)
    strides = [g.choice((1, 1, 1, 2, 2, 3)) for _ in kernel]
    if auto_pad:  # A stride past the window makes the CPU's padding negative.
        strides = list(map(min, strides, kernel))
    return {
        "kernel_shape": kernel,
        "strides": strides,
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": None if auto_pad else before + after,
        "auto_pad": auto_pad,
    }


def filters(g, x):
    """The attributes of a convolution, and the dims of its weights."""
    g.require(is_fixed(x.dims[1]))
    channels, named = x.dims[1][0], window(g, x)
    group = g.choice([1, 1, channels, *(n for n in (2, 3, 4) if channels % n == 0)])
    each = g.choice((1, 1, 2, 3, 4) if group > 1 else (1, 2, 3, 4, 8, 9, 16, 33))
    sizes = (group * each, channels // group, *named["kernel_shape"])
    return named | {"group": group}, list(map(fixed, sizes))


@recipe("Conv Conv Conv Conv Conv com.microsoft:FusedConv", 8)
def convolve(g):
    x = pick_image(g, types=FLOATS)
    named, dims = filters(g, x)
    if g.op != "Conv":
        named["activation"] = g.choice(("Relu", "Sigmoid", "Tanh"))
    w = g.weights(x.dtype, dims, elements(dims[1:])[0], 0.8)
    g.add(x, w, g.maybe(g.new(x.dtype, dims[:1], 0.8)), **named)


@recipe("ConvTranspose", 3)
def convolve_transposed(g):
    x = pick_image(g)
    named, dims = filters(g, x)
    w = g.weights(x.dtype, [x.dims[1], fixed(dims[0][0] // named["group"]), *dims[2:]], dims[1][0])
    extra = None if named["auto_pad"] else g.maybe([g.randrange(n) for n in named["strides"]])
    g.add(x, w, g.maybe(g.new(x.dtype, dims[:1], 0.8)), output_padding=extra, **named)


@recipe("MaxPool MaxPool AveragePool AveragePool LpPool", 5)
def pool(g):
    x = pick_image(g)
    named = window(g, x, dilated="dilations" in g.schema().attributes)
    g.add(
        x,
        outputs=2 if g.op == "MaxPool" and g.opset >= 8 and g.chance(0.2) else 1,
        ceil_mode=None if named["auto_pad"] else g.flag(),
        count_include_pad=g.flag(),
        storage_order=g.maybe(1, 0.2),
        p=g.randint(1, 3),
        **named,
    )


@recipe("MaxUnpool", 0.5)
def unpool(g):
    x = pick_image(g, types=FLOATS)
    kernel = [g.randint(1, min(*dim, 3)) for dim in x.dims[2:]]
    g.require(all(n % k == 0 for dim, k in zip(x.dims[2:], kernel, strict=True) for n in dim))
    named = {"kernel_shape": kernel, "strides": kernel}
    pooled = g.add(x, op="MaxPool", outputs=2, **named)
    g.add(pooled, g.pool[-2], **named)


@recipe("DeformConv", 0.7)
def convolve_deformed(g):
    x = pick_image(g, [4], FLOATS)
    named, dims = filters(g, x)
    g.require(not named["auto_pad"])
    w = g.weights(x.dtype, dims, elements(dims[1:])[0], 0.8)
    places = g.add(x, w, op="Conv", **named).dims[2:]
    groups = g.choice([n for n in (1, 2) if x.dims[1][0] % n == 0])
    taps = groups * math.prod(named["kernel_shape"])
    offsets = g.new(x.dtype, [x.dims[0], fixed(2 * taps), *places])
    mask = g.maybe(g.new(x.dtype, [x.dims[0], fixed(taps), *places], low=0, high=1))
    g.add(x, w, offsets, g.maybe(g.new(x.dtype, dims[:1])), mask, offset_group=groups, **named)


@recipe("GlobalAveragePool GlobalMaxPool GlobalLpPool", 1.5)
def global_pool(g):
    g.add(pick_image(g), p=g.randint(1, 3))


@recipe("LRN", 0.5)
def local_response(g):
    g.add(pick_image(g, [4]), size=g.choice((1, 3, 5)), alpha=0.25, beta=g.maybe(0.5))


@recipe("Resize Resize Resize Resize Upsample", 4)
def resize(g):
    x = pick_image(g)
    mode = g.choice(("nearest", "linear", "cubic")[: 2 + (g.opset >= 11)])
    factors = (1, 1.5, 2, 2, 3, *((0.5, 0.75) if g.op == "Resize" else ()))
    # Rounding an interpolated integer is a step that the shadows cannot see.
    g.require(mode == "nearest" or x.dtype.kind == "f")
    if g.opset >= 11 and g.flag():
        dims = x.dims[:2] + [fixed(g.randint(1, 12)) for _ in x.dims[2:]]
        target = {"sizes": g.sizes(dims)}
        if g.opset < 13:
            target["scales"] = np.zeros(0, F32)
    else:
        target = {"scales": np.array([1, 1, *(g.choice(factors) for _ in x.dims[2:])], F32)}
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    g.add(
        x,
        mode=mode,
        roi=np.zeros(0, F32) if g.opset < 13 else None,
        coordinate_transformation_mode=g.choice(
            transforms + ["half_pixel_symmetric"] * (g.opset >= 19)
        ),
        nearest_mode=g.choice(("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        cubic_coeff_a=g.maybe(-0.5),
        exclude_outside=g.flag() if mode == "cubic" else None,
        antialias=None if mode == "nearest" else g.maybe(1, 0.2),
        **target,
    )


@recipe("GridSample", 1.5)
def grid_sample(g):
    x = pick_image(g, (4, 4, 5), FLOATS)
    dims = [x.dims[0], *g.shape(x.rank - 2), fixed(x.rank - 2)]
    modes = ("linear", "cubic") if g.opset >= 20 else ("bilinear", "bicubic")
    g.add(
        x,
        g.new(x.dtype, dims, low=-1.4, high=1.4),
        mode=g.choice(("nearest", *modes)),
        padding_mode=g.choice(("zeros", "border", "reflection")),
        align_corners=g.flag(),
    )


@recipe("AffineGrid", 0.5)
def affine_grid(g):
    axes, batch = g.randint(2, 3), g.dim()
    theta = g.new(g.dtype(FLOATS), [batch, fixed(axes), fixed(axes + 1)], 0)
    g.pool.append(theta)
    sizes = [batch, *(fixed(g.randint(2, 7)) for _ in range(axes + 1))]
    g.add(theta, g.sizes(sizes), align_corners=g.flag())


@recipe("RoiAlign", 0.7)
def roi_align(g):
    x, count = pick_image(g, [4], FLOATS), g.dim()
    boxes = g.made(
        x.dtype,
        [count, fixed(4)],
        lambda shape, run: np.sort(g.numbers.uniform(0, min(x.dims[2] + x.dims[3]), shape)),
    )
    g.add(
        x,
        boxes,
        g.indices([count], x.dims[0], I64, negative=False),
        mode=g.choice(("avg", "max")),
        output_height=g.randint(1, 3),
        output_width=g.randint(1, 3),
        sampling_ratio=g.randint(0, 3),
        spatial_scale=g.maybe(0.5),
        coordinate_transformation_mode=g.choice(("half_pixel", "output_half_pixel")),
    )


@recipe("Col2Im", 0.5)
def columns_to_image(g):
    block, stride, count = ([g.randint(1, 3) for _ in range(2)] for _ in range(3))
    image = [b + s * (n - 1) for b, s, n in zip(block, stride, count, strict=True)]
    dims = [g.dim(), fixed(g.randint(1, 3) * math.prod(block)), fixed(math.prod(count))]
    g.add(g.new(g.dtype(), dims, 0), image_shape=image, block_shape=block, strides=stride)


@recipe("DFT")
def fourier(g):
    dims = [*g.shape(g.choice(ranks(2, 3))), fixed(g.randint(1, 2))]
    axis, inverse = g.randrange(1, len(dims) - 1), g.flag()
    # The CPU's own error on longer signals is past the tolerance.
    g.require(min(elements(dims)) > 0 and max(dims[axis]) <= 33)
    g.add(
        g.new(g.dtype(FLOATS), dims, 0),
        axis=axis,
        dft_length=g.maybe(g.randint(2, 12), 0.3),
        inverse=inverse,
        onesided=g.flag() if dims[-1] == fixed(1) and not inverse else 0,
    )


@recipe("STFT", 0.5)
def short_time_fourier(g):
    dtype, frame = g.dtype(FLOATS), g.randint(2, 16)
    signal = g.new(dtype, [fixed(g.randint(1, 3)), tuple(n + frame for n in g.dim()), fixed(1)], 0)
    taper = g.maybe(g.new(dtype, [fixed(frame)], low=0, high=1))
    g.add(signal, frame_step=g.randint(1, 9), window=taper, frame_length=frame, onesided=g.flag())
