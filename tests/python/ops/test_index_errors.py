"""Every operator that takes positions fails the run on one out of range, as the CPU provider does.

The positions are computed on the device, so that the host cannot check them beforehand.
"""

import numpy as np
import pytest

from graphs import I32, I64, Graph, exactly, normal
from harness import ORT_ERRORS, Session

# The node, the shape of its positions, the least and the greatest that it takes, and its inputs.
CASES = {
    "Gather": ("Gather<axis = 1>(x, i)", (2,), -5, 4, {"x": normal(2, 5)}),
    "GatherElements": ("GatherElements<axis = 1>(x, i)", (2, 1), -5, 4, {"x": normal(2, 5)}),
    "GatherND": ("GatherND(x, i)", (2, 1), -5, 4, {"x": normal(5, 2)}),
    "ScatterElements": ("ScatterElements(x, i, u)", (2,), -5, 4, {"x": normal(5), "u": normal(2)}),
    "ScatterND": ("ScatterND(x, i, u)", (2, 1), -5, 4, {"x": normal(5), "u": normal(2)}),
    "MaxUnpool": (
        "MaxUnpool<kernel_shape = [2], strides = [2]>(x, i)",
        *((1, 1, 2), 0, 3),
        {"x": normal(1, 1, 2)},
    ),
    "ReverseSequence": ("ReverseSequence(x, i)", (2,), 0, 5, {"x": normal(5, 2)}),
    "NegativeLogLikelihoodLoss": (
        "NegativeLogLikelihoodLoss(x, i)",
        (2,),
        -5,
        4,
        {"x": normal(2, 5)},
    ),
    "ArrayFeatureExtractor": (
        "ai.onnx.ml.ArrayFeatureExtractor(x, i)",
        *((2,), 0, 4),
        {"x": normal(2, 5)},
    ),
    "EmbedLayerNormalization": (
        'com.microsoft.EmbedLayerNormalization(i, "", words, places, "", g, g)',
        *((1, 2), 0, 4),
        {"words": normal(5, 4), "places": normal(2, 4), "g": normal(4)},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_position_out_of_range(name):
    call, shape, least, greatest, tensors = CASES[name]
    dtype = I32 if name == "EmbedLayerNormalization" else I64
    outputs = "y, lengths" if name == "EmbedLayerNormalization" else "y"
    negated = exactly(np.reshape([-least, -greatest], shape), dtype)
    graph = Graph(f"i = Neg(negated) [culprit] {outputs} = {call}", negated=negated, **tensors)
    session = Session(graph)
    for bad in (least - 1, greatest + 1, 2**32 if dtype is I64 else 2**31 - 1):
        feed = graph.feed() | {"negated": np.array([0, -bad], dtype).reshape(shape)}
        with pytest.raises(ORT_ERRORS):
            session.reference.run(feed)
        with pytest.raises(ORT_ERRORS, match=r"culprit.*out of range"):
            session.run(feed)
        session.check()
