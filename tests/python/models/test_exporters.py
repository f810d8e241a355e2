"""Small BERT, ViT and ResNet models from both of PyTorch's exporters, with dynamic axes."""

import numpy as np
import pytest

from exports import exported
from harness import Session
from samples import random_tokens

# Every opset that each exporter writes; the first list of each pair is in the default suite.
OPSETS = {
    "torchscript": ([11, 14, 17, 20], [12, 13, 15, 16, 18, 19, 21, 22, 23]),
    "dynamo": ([18, 25], [19, 20, 21, 22, 23, 24]),
}
FIRST_OPSET_WITH_SDPA = 14


def exports(*attentions):
    return [
        pytest.param(*variant, exporter, opset, marks=[pytest.mark.full] if opset in slow else [])
        for exporter, (quick, slow) in OPSETS.items()
        for opset in quick + slow
        for variant in [(attention,) for attention in attentions] or [()]
        if variant != ("sdpa",) or opset >= FIRST_OPSET_WITH_SDPA
    ]


def random_pixels(batch, height, width):
    rng = np.random.default_rng([batch, height, width])
    return {"pixels": rng.standard_normal((batch, 3, height, width), np.float32)}


@pytest.mark.sampled
@pytest.mark.parametrize(("attention", "exporter", "opset"), exports("eager", "sdpa"))
def test_bert(attention, exporter, opset):
    session = Session(exported("small", "bert", attention, exporter, opset, 2))
    for batch, length in [(3, 70), (1, 1), (2, 13), (13, 2), (3, 70)]:
        session.check(random_tokens(batch, length))
    assert "softmax" not in session.kernels


@pytest.mark.sampled
@pytest.mark.parametrize(("attention", "exporter", "opset"), exports("eager", "sdpa"))
def test_vit(attention, exporter, opset):
    session = Session(exported("small", "vit", attention, exporter, opset))
    for batch in (5, 1, 2, 5):
        session.check(random_pixels(batch, 32, 32))
    assert "softmax" not in session.kernels


@pytest.mark.parametrize(("exporter", "opset"), exports())
def test_resnet(exporter, opset):
    session = Session(exported("small", "residual_network", exporter, opset))
    for size in [(3, 64, 48), (1, 9, 9), (2, 33, 47), (3, 64, 48)]:
        session.check(random_pixels(*size))
