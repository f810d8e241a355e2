"""Whisper-tiny, wholly on the device."""

import numpy as np
import pytest

from exports import exported
from harness import Session

# Start of transcript, English, transcribe, no timestamps.
PROMPT = [50258, 50259, 50359, 50363]


def features():
    """Return the log-mel spectrum of three seconds of a rising, trembling tone."""
    from transformers import WhisperFeatureExtractor

    time = np.arange(3 * 16000) / 16000
    wave = 0.3 * np.sin(2 * np.pi * (200 + 80 * time) * time) * (1 + np.sin(25 * time))
    return WhisperFeatureExtractor()(wave, sampling_rate=16000, return_tensors="np").input_features


@pytest.mark.full
def test_whisper_tiny():
    encoder = Session(exported("speech", "encoder", "torchscript"))
    (audio,) = encoder.check({"features": features()})
    assert encoder.kernels.count("attention") == 4
    decoder = Session(exported("speech", "decoder", "torchscript"))
    tokens = list(PROMPT)
    for _ in range(2):
        (logits,) = decoder.check({"tokens": np.array([tokens]), "audio": audio})
        tokens.append(logits[0, -1].argmax())
    assert decoder.kernels.count("attention") == 8 * len(decoder.programs)
