"""DINOv2-small, wholly on the device. It resizes its position embeddings to fit each picture."""

import numpy as np
import pytest

from exports import exported
from harness import Session
from samples import pictures


@pytest.mark.full
def test_dinov2_small():
    session = Session(exported("vision", "dinov2", "torchscript"))
    pixels = pictures(["chelsea", "coffee"])["pixels"]
    (whole,) = session.check({"pixels": pixels[:1]})
    (parts,) = session.check({"pixels": np.ascontiguousarray(pixels[:, :, 28:168, 14:210])})
    assert (whole.shape, parts.shape) == ((1, 257, 384), (2, 141, 384))
    # A part of the cat is nearer to the cat than a part of the cup is.
    cat, cup = np.linalg.norm(parts[:, 0] - whole[0, 0], axis=1)
    assert cat < cup
    assert session.kernels.count("attention") == 12 * len(session.programs)
