"""Fourier transforms against NumPy's in float64, since the CPU provider's are less exact."""

import numpy as np
import pytest

from graphs import F16, F32, I64, Graph, constant, integers, normal
from harness import Reference, Session, along, check_dynamic, check_static


def assert_matches(output, spectrum):
    parts = [spectrum.real, spectrum.imag] if np.iscomplexobj(spectrum) else [spectrum]
    expected = np.stack(parts, -1)
    assert output.shape == expected.shape
    assert np.linalg.norm(output - expected) <= 2e-6 * np.linalg.norm(expected)


def as_complex(x):
    return x.astype(float) @ [1, 1j][: x.shape[-1]]


def transformed(graph, runs):
    session = Session(graph, reference=Reference(graph, numpy=True))
    for sizes in runs:
        feed = graph.feed(**sizes)
        yield as_complex(feed["x"]), session.run(feed)[0]


@pytest.mark.parametrize(
    ("attributes", "parts", "function"),
    [
        ("inverse = 0", 2, np.fft.fft),
        ("onesided = 1", 1, np.fft.rfft),
        ("inverse = 1", 2, np.fft.ifft),
        ("inverse = 1, onesided = 1", 2, np.fft.irfft),
    ],
)
@pytest.mark.parametrize("length", [None, 13])
def test_kinds_of_transform(attributes, parts, function, length):
    given = {"length": I64(length)} if length else {}
    graph = Graph(
        f"y = DFT<{attributes}>(x, {'length' if length else chr(34) * 2}, axis)",
        x=normal(2, "n", 3, parts),
        axis=I64(1),
        **given,
    )
    for x, y in transformed(graph, along("n", 100, 2, 9)):
        assert_matches(y, function(x, length, axis=1))


@pytest.mark.parametrize(
    ("declared", "length"),
    [
        (4000, 4000),
        pytest.param(1031, 1031, marks=pytest.mark.full),
        pytest.param("n", 70_001, marks=pytest.mark.full),
    ],
)
def test_long_transform(declared, length):
    graph = Graph("y = DFT(x)", opset=17, x=normal(2, declared, 1))
    for x, y in transformed(graph, along("n", length)):
        assert_matches(y, np.fft.fft(x))


def test_transform_in_f16():
    check_static(Graph("y = DFT(x)", x=normal(2, 12, 2, dtype=F16)))


@pytest.mark.parametrize(("parts", "onesided", "length"), [(1, 1, 400), (2, 0, 15), (1, 1, 1024)])
def test_short_time_transform(parts, onesided, length):
    graph = Graph(
        f"y = STFT<onesided = {onesided}>(x, step, window)",
        x=normal(2, "n", parts),
        step=I64(160),
        window=constant(normal(length)),
    )
    for x, y in transformed(graph, along("n", 2000, length)):
        frames = np.lib.stride_tricks.sliding_window_view(x, length, 1)[:, ::160]
        spectrum = np.fft.fft(frames * graph.constants["window"])
        assert_matches(y, spectrum[..., : length // 2 + 1] if onesided else spectrum)


@pytest.mark.parametrize("call", ["STFT(x, step)", "DFT<onesided = 1>(x)"])
@pytest.mark.parametrize("length", [20, 1024])
def test_a_negative_real_bin_has_the_phase_pi_as_in_pytorch(call, length):
    """The nodes after the transform are PyTorch's export of `angle`."""
    graph = Graph(
        f"z = {call} re = Gather<axis = -1>(z, first) im = Gather<axis = -1>(z, second)"
        " slope = Div(im, re) angle = Atan(slope) up = Add(angle, pi) down = Sub(angle, pi)"
        " above = Greater(im, zero) left = Less(re, zero)"
        " turned = Where(above, up, down) y = Where(left, turned, angle)",
        x=normal(16, length, 1),
        **({"step": I64(1)} if "step" in call else {}),
        first=I64(0),
        second=I64(1),
        pi=F32(np.pi),
        zero=F32(0),
    )
    for x, y in transformed(graph, [{}]):
        expected = np.where(np.fft.rfft(x.real)[:, [0, -1]].real < 0, np.pi, 0)
        assert expected.any(0).all()
        np.testing.assert_allclose(y.reshape(16, -1)[:, [0, -1]], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
def test_window_of_a_dynamic_size(name):
    graph = Graph(f"y = {name}Window<periodic = 0>(size)", size=integers(2, 3000))
    assert len(check_dynamic(graph, [{}] * 4).programs) == 1


def test_mel_weights():
    graph = Graph(
        "y = MelWeightMatrix(bands, length, rate, low, high)",
        bands=integers(40, 130),
        length=I64(400),
        rate=I64(16000),
        low=F32(20),
        high=F32(7600),
    )
    check_static(graph)
