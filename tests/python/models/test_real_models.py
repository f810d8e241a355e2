"""Published models with their real weights, on real sentences and photographs."""

import numpy as np
import onnx
import pytest

from exports import exported
from harness import Reference, Session, assert_model_close
from samples import MINILM, SENTENCES, minilm_path, pictures, tokenize, with_token_types

full = pytest.mark.full
each_exporter = pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])

# ImageNet's classes: the cats, and espresso or its cup.
CATS, COFFEE = range(281, 286), (967, 968)


def sentences(chosen):
    return with_token_types(tokenize(MINILM, chosen))


@pytest.mark.oldest_ort
def test_minilm():
    session = Session(minilm_path())
    feed = sentences(SENTENCES)
    (hidden,) = session.check(feed)
    session.check(sentences(SENTENCES[3:]))
    pooled = (hidden * feed["attention_mask"][..., None]).sum(1)
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    assert np.argmax(pooled[1:] @ pooled[0]) == 0
    assert session.kernels.count("attention") == 6 * len(session.programs)


@full
@pytest.mark.parametrize(
    "options", [{"tuning": "gpu"}, {"limits": "baseline"}, {"fusion": 0}], ids=str
)
def test_minilm_with_options(options):
    Session(minilm_path(), **options).check(sentences(SENTENCES))


@full
@pytest.mark.parametrize("limits", ["device", "baseline"])
def test_minilm_in_f16(limits):
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(minilm_path()), op_block_list=[]))
    model.topological_sort()
    reference = Reference(minilm_path())
    feed = sentences(SENTENCES)
    (hidden,) = Session(model.model, reference=reference, limits=limits).run(feed)
    assert hidden.dtype == np.float16
    assert_model_close([hidden], [reference.run(feed)[0].astype(float)])


@full
@each_exporter
def test_bert_base(exporter):
    session = Session(exported("real", "bert", exporter))
    session.check(tokenize("google-bert/bert-base-uncased", SENTENCES))
    # Up to four more are for the embeddings and the mask.
    assert len(session.kernels) <= 12 * 8 + 4
    session.check(tokenize("google-bert/bert-base-uncased", SENTENCES[:1]))


@full
@each_exporter
def test_resnet_50(exporter):
    session = Session(exported("real", "resnet", exporter))
    (logits,) = session.check(pictures(["chelsea", "coffee"]))
    assert logits[0].argmax() in CATS
    assert logits[1].argmax() in COFFEE
    assert 53 <= len(session.kernels) <= 60


@full
@each_exporter
def test_vit_b_16(exporter):
    session = Session(exported("real", "vit", exporter))
    (logits,) = session.check(pictures(["chelsea"], mean=0.5, std=0.5))
    assert logits.argmax() in CATS
    assert session.kernels.count("attention") == 12


@full
@each_exporter
def test_mobilenet_v2(exporter):
    session = Session(exported("real", "mobilenet", exporter))
    session.check(pictures(["astronaut", "coffee"]))
    assert session.kernels.count("stencil") >= 17
    session.check(pictures(["chelsea"]))
