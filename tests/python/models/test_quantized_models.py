"""Models that ORT's quantiser and optimisers have rewritten run wholly on the device."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from graphs import Graph, constant, normal, weights
from harness import Reference, Session, assert_model_close, open_session
from samples import MINILM, SENTENCES, download, minilm_path, tokenize, with_token_types


def with_unsigned_weights(path):
    """Return the same model, in the form that the CPU provider computes without saturating.

    On x86 without VNNI it adds pairs of uint8 by int8 products in 16 bits.
    """
    model = onnx.load(path)
    places = {
        "MatMulInteger": (1, 3),
        "DynamicQuantizeMatMul": (1, 3),
        "MatMulIntegerToFloat": (1, 5),
    }
    names = {node.input[i] for node in model.graph.node for i in places.get(node.op_type, ())}
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.data_type == onnx.TensorProto.INT8:
            moved = numpy_helper.to_array(tensor).view(np.uint8) ^ np.uint8(0x80)
            tensor.CopyFrom(numpy_helper.from_array(np.asarray(moved), tensor.name))
    del model.graph.value_info[:]
    return model


def check_against_the_original(quantized, original, feeds, **options):
    """A value that rounds to the other step spreads through a model, so the providers may differ.

    But they must differ by much less than quantising changed the model.
    """
    reference = Reference(with_unsigned_weights(quantized))
    session, exact = Session(quantized, reference=reference, **options), Reference(original)
    for feed in feeds:
        results = session.run(feed), session.reference.run(feed), exact.run(feed)
        for ours, theirs, truth in zip(*results, strict=True):
            assert (ours.shape, ours.dtype) == (truth.shape, truth.dtype)
            allowed = min(0.5 * np.linalg.norm(theirs - truth), 0.02 * np.linalg.norm(truth))
            assert np.linalg.norm(ours - theirs) <= allowed
    return session


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.fixture
def classifier(tmp_path):
    graph = Graph(
        """stem = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w1, b1)
           active = Relu(stem)
           spread = Conv<pads = [1, 1, 1, 1], group = 8>(active, w2)
           gate = Sigmoid(spread)
           gated = Mul(spread, gate)
           mixed = Conv<pads = [1, 1, 1, 1]>(gated, w3, b1)
           leaky = LeakyRelu<alpha = 0.1>(mixed)
           residual = Add(leaky, active)
           both = Concat<axis = 1>(residual, gated)
           peaks = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(both)
           pooled = GlobalAveragePool(peaks)
           features = Flatten(pooled)
           hidden = MatMul(features, w4)
           logits = Gemm<transB = 1>(hidden, w5, b5)
           y = Softmax(logits)""",
        x=normal("batch", 3, 16, 16),
        w1=weights(8, 3, 3, 3, fan_in=27),
        b1=constant(normal(8, std=0.2)),
        w2=weights(8, 1, 3, 3, fan_in=9),
        w3=weights(8, 8, 3, 3, fan_in=72),
        w4=weights(16, 24, fan_in=16),
        w5=weights(10, 24, fan_in=24),
        b5=constant(normal(10, std=0.2)),
    )
    path = tmp_path / "classifier.onnx"
    onnx.save(onnx.shape_inference.infer_shapes(graph.proto()), path)
    return path, [graph.feed(batch=batch) for batch in (16, 5)]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize(
    ("form", "activations", "per_channel", "written"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, True, {"Conv", "DequantizeLinear"}),
        (QuantFormat.QDQ, QuantType.QUInt16, False, {"Conv", "DequantizeLinear"}),
        (QuantFormat.QOperator, QuantType.QUInt8, True, {"QLinearConv", "QLinearAdd", "QGemm"}),
    ],
    ids=["qdq-int8", "qdq-uint16", "operators"],
)
def test_static_quantisation(classifier, form, activations, per_channel, written):
    original, feeds = classifier
    path = original.with_stem("quantized")
    quantization.quantize_static(
        original,
        path,
        Calibration(feeds),
        form,
        per_channel=per_channel,
        activation_type=activations,
        reduce_range=True,
    )
    assert written <= operators_in(path)
    check_against_the_original(path, original, feeds)


def test_dynamic_quantisation(classifier):
    original, feeds = classifier
    path = original.with_stem("quantized")
    quantization.quantize_dynamic(original, path, weight_type=QuantType.QUInt8)
    assert {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"} <= operators_in(path)
    check_against_the_original(path, original, feeds)


def sentences():
    return [with_token_types(tokenize(MINILM, each)) for each in (SENTENCES, SENTENCES[:1])]


def optimized_for_the_cpu(original, path):
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(path)
    ort.InferenceSession(original, settings, ["CPUExecutionProvider"])
    return path


def with_outputs(model, names):
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return model


@pytest.mark.full
def test_minilm_in_int8():
    """In a padded batch, one activation that rounds to the other step moves the output by 9%.

    So the reference goes on from Reprise's steps, and each of those is checked on its own.
    """
    path = download(MINILM, "onnx/model_quantized.onnx")
    guided = with_unsigned_weights(path)
    quantizers = [node for node in guided.graph.node if node.op_type == "DynamicQuantizeLinear"]
    names = [node.output[0] for node in quantizers]
    for node, name in zip(quantizers, names, strict=True):
        node.output[0] = f"{name}.own"
        guided.graph.input.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None)
        )
    reference = Reference(with_outputs(guided, [node.output[0] for node in quantizers]))
    session = Session(path, reference=reference)
    showing = open_session(with_outputs(onnx.load(path), names))
    for feed in sentences():
        steps = showing.run(names, feed)
        expected, *own = reference.run(feed | dict(zip(names, steps, strict=True)))
        assert_model_close(session.run(feed), [expected])
        for ours, theirs in zip(steps, own, strict=True):
            differences = np.abs(ours.astype(int) - theirs)
            assert differences.max() <= 1
            assert differences.mean() < 1e-3
    assert session.kernels.count("attention") == 6 * len(session.programs)


@pytest.mark.full
def test_minilm_in_int8_as_optimised_for_the_cpu(tmp_path):
    path = optimized_for_the_cpu(download(MINILM, "onnx/model_quantized.onnx"), tmp_path / "m.onnx")
    assert "DynamicQuantizeMatMul" in operators_in(path)
    session = check_against_the_original(path, minilm_path(), sentences())
    assert session.kernels.count("attention") == 6 * len(session.programs)


@pytest.mark.full
def test_minilm_after_the_transformer_optimiser(tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    path = tmp_path / "optimized.onnx"
    optimize_model(minilm_path(), "bert", 12, 384, opt_level=0).save_model_to_file(str(path))
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= operators_in(path)
    session = Session(path)
    for feed in sentences():
        session.check(feed)
