"""MatMulNBits at accuracy level 4, which lets activations be rounded to bytes."""

import numpy as np
import pytest

from graphs import F16, F32
from harness import Reference, Session, assert_close
from test_block_quantized import Product

# Under these limits no device has a matrix unit.
BYTES = {"tuning": "gpu", "limits": "baseline"}


def activations(rows, k, dtype=F32):
    """Return values, and their rounding. None is near a tie, where providers may round apart."""
    rng = np.random.default_rng(rows)
    levels = rng.integers(-126, 127, (rows, k // 32, 32))
    off = rng.uniform(-0.4, 0.4, levels.shape)
    place = rng.integers(0, 32, (*levels.shape[:2], 1))
    np.put_along_axis(levels, place, rng.choice([-127, 127], place.shape), -1)
    np.put_along_axis(off, place, 0, -1)
    steps = 2.0 ** rng.integers(-9, -4, place.shape)
    return ((levels + off) * steps).reshape(rows, k).astype(dtype), (levels * steps).reshape(
        rows, k
    )


def expected(product, x, dtype=F32):
    return [(x @ product.matrix + product.bias).astype(dtype)]


def multiplies_bytes(session):
    return any("row_scales" in each["shader"] for each in session.dispatches)


@pytest.mark.parametrize(
    ("rows", "case"),
    [
        (70, (4, 32, 96, 37, None, F32)),
        (20, (4, 128, 416, 72, "packed", F16)),
        (9, (8, 64, 2048 + 64, 16, None, F32)),
    ],
)
def test_activations_are_rounded_by_block(rows, case):
    product = Product(*case, level=4)
    x, rounded = activations(rows, case[2], case[-1])
    session = Session(product.graph, {"rows": rows}, product, **BYTES)
    assert_close(session.run({"x": x}), expected(product, rounded, case[-1]))
    assert multiplies_bytes(session)


def test_the_cpu_provider_rounds_alike():
    product = Product(4, 32, 128, 24, "packed", level=4)
    x, rounded = activations(12, 128)
    assert_close(Reference(product.graph).run({"x": x}), expected(product, rounded))


@pytest.mark.sampled
def test_one_program_serves_every_prompt():
    product = Product(4, 32, 160, 40, None, level=4)
    session = Session(product.graph, reference=product, **BYTES)
    for rows in (45, 130, 9):
        x, rounded = activations(rows, 160)
        assert_close(session.run({"x": x}), expected(product, rounded))
    assert len(session.programs) == 1
    session.check(rows=8)


def test_slices_and_splits_of_k():
    product = Product(4, 32, 8192 + 32, 40, "packed", level=4)
    x, rounded = activations(12, 8192 + 32)
    session = Session(product.graph, {"rows": 12}, **BYTES | {"tuning": "qualcomm"})
    assert_close(session.run({"x": x}), expected(product, rounded))
    (tile,) = (each["variant"] for each in session.dispatches if "row_scales" in each["shader"])
    assert min(map(int, tile.split("/")[2:])) > 1


def test_blocks_of_any_size_and_special_values():
    product = Product(4, 32, 64, 12, None, level=4)
    product.bias[:] = 0
    x, rounded = activations(10, 64)
    gains = np.array([2.0**-100, 2.0**100, 0, 1, 1, 1, 1, 1, 1, 1])[:, None]
    x = (x * gains).astype(F32)
    x[3, 40], x[4, 5] = np.nan, np.inf
    (y,) = Session(product.graph, {"rows": 10}, **BYTES).run({"x": x})
    assert not y[2].any()
    assert not np.isfinite(y[3:5]).any()
    rest = [0, 1, *range(5, 10)]
    assert_close([(y[rest] / gains[rest]).astype(F32)], expected(product, rounded[rest]))


@pytest.mark.parametrize(
    ("rows", "case", "options"),
    [
        (20, (4, 32, 64, 12, None, F32, 3), {}),
        (20, (4, 32, 64, 12, None, F32, 4), {"precision": "ieee"}),
        (20, (4, 32, 64, 12, None, F32, 4), {"tuning": "apple"}),
        (8, (4, 32, 64, 12, None, F32, 4), {}),
        (20, (4, 32, 64, 8, None, F32, 4), {}),
        (9, (4, 32, 512, 128, None, F32, 4), {"maxStorageBufferBindingSize": 20480}),
        (20, (4, 16, 64, 12, None, F32, 4), {}),
        (20, (4, 32, 48, 12, None, F32, 4), {}),
        (20, (4, 32, 64, 12, "float", F32, 4), {}),
        (20, (8, 32, 64, 12, "packed", F32, 4), {}),
    ],
    ids=str,
)
def test_nothing_else_is_rounded(rows, case, options):
    product = Product(*case)
    Session(product.graph, {"rows": rows}, product, **BYTES | options).check(rows=rows)
