"""Published models through the package's own reader, with no optimiser of ORT's before it."""

import numpy as np
import onnx
import pytest

import onnxruntime_ep_reprise as reprise
from exports import exported
from harness import Reference, Session, assert_model_close
from samples import MINILM, SENTENCES, download, minilm_path, tokenize, with_token_types

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def dispatches_of(host, run):
    before = host.call("sessions", "stats").get("dispatches", 0)
    outputs = run()
    return outputs, host.call("sessions", "stats")["dispatches"] - before


def check_beside_the_plugin(host, path, feed):
    """Both are given WebGPU's default limits and one table of tiles, so that they compare."""
    options = {"limits": "baseline", "tuning": "gpu"}
    plugin = Session(path, backend="webgpu", **options)
    expected = plugin.reference.run(feed)
    before = reprise.stats()["dispatches"]
    plugin.run(feed)
    plugins = reprise.stats()["dispatches"] - before
    session = host.session(path, extra={"reprise": options})
    outputs, dispatches = dispatches_of(host, lambda: session.run(None, feed))
    assert_model_close(outputs, expected)
    assert 0 < dispatches <= plugins


def test_minilm_fuses_as_it_does_behind_orts_optimiser(node):
    check_beside_the_plugin(node, minilm_path(), with_token_types(tokenize(MINILM, SENTENCES[:2])))


@pytest.mark.full
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("name", ["resnet", "mobilenet", "vit"])
def test_so_do_picture_models(node, name, exporter):
    pixels = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    check_beside_the_plugin(node, exported("real", name, exporter), {"pixels": pixels})


@pytest.mark.full
def test_so_does_whispers_encoder(node):
    features = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)
    path = download("Xenova/whisper-tiny.en", "onnx/encoder_model.onnx")
    check_beside_the_plugin(node, path, {"input_features": features})


def spectrum_as_in_pytorch(signal, window, step):
    """Return an STFT in whose real bins an exported atan2 gives pi, and never -pi."""
    frames = np.lib.stride_tricks.sliding_window_view(signal.astype(float), len(window), 1)
    bins = np.fft.rfft(frames[:, ::step] * window)
    bins.imag[..., [0, -1]] = 1e-20
    return np.stack([bins.real, bins.imag], -1).astype(np.float32)


@pytest.mark.full
def test_kokoro(chromium, tmp_path):
    """It takes the phase of an STFT, where noise around zero chooses between pi and -pi.

    A change of 1e-6 in its input moves the CPU's spectrum by a third. So the nodes after the STFT
    are given the CPU's result of it. The whole model is compared only by length and loudness,
    with the CPU's run on NumPy's STFT.
    """
    model = onnx.load(download(KOKORO, "onnx/model.onnx"))
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    stored = {each.name: each for each in model.graph.initializer}
    step, window = (onnx.numpy_helper.to_array(stored[name]) for name in stft.input[1:3])
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) / 10
    feed = {"input_ids": np.array([[0, 50, 43, 0]]), "style": style, "speed": np.float32([2])}
    before, cut = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in (stft.input[0], stft.output[0])
    )
    model.graph.output.extend([before, cut])
    onnx.save(model, path := tmp_path / "kokoro.onnx")
    expected, signal, spectrum = Reference(path).run(feed)

    whole, *_ = chromium.session(path).run(None, feed)

    model.graph.input.append(cut)
    stft.output[0] = model.graph.output[-1].name = "own spectrum"
    onnx.save(model, path)
    wave, _, own = chromium.session(path).run(None, feed | {cut.name: spectrum})
    assert_model_close([wave], [expected])
    # This comes of the sines of angles up to 900, whose last bit is worth 6e-5.
    np.testing.assert_allclose(own, spectrum, atol=2e-3)
    exact = spectrum_as_in_pytorch(signal, window, step.item())
    trained, *_ = Reference(path).run(feed | {cut.name: exact})
    assert whole.shape == trained.shape
    assert np.linalg.norm(whole) == pytest.approx(np.linalg.norm(trained), rel=0.1)
