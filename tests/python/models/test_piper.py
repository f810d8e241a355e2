"""A Piper voice, wholly on the device. The length of its speech depends on what it predicts."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import Session, pairs
from samples import download

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def speaking(phonemes, noise=0.0):
    settings = json.loads(Path(download(VOICES, f"{VOICE}.json")).read_text(encoding="utf-8"))
    # A start mark, the phonemes with a pause after each, and an end mark.
    symbols = "^_" + "".join(f"{phoneme}_" for phoneme in phonemes) + "$"
    ids = [number for symbol in symbols for number in settings["phoneme_id_map"][symbol]]
    return {
        "input": np.array([ids]),
        "input_lengths": np.array([len(ids)]),
        # The noise of the sound, the pace, and the noise of the durations.
        "scales": np.array([noise, 1, 0], np.float32),
    }


def check(session, phonemes):
    """The voice amplifies rounding: the CPU provider itself is 2e-4 away from a run in float64."""
    feed = speaking(phonemes)
    ((wave, expected),) = pairs(session.run(feed), session.reference.run(feed))
    assert np.linalg.norm(wave - expected) <= 1e-3 * np.linalg.norm(expected)
    return wave


@pytest.mark.full
def test_piper_voice():
    session = Session(download(VOICES, VOICE))
    longer = check(session, "ɡʊd deɪ")  # noqa: RUF001
    compiled = len(session.programs)
    shorter = check(session, "jɛs")
    assert len(session.programs) == compiled
    assert longer.size > shorter.size > 2000
    assert np.abs(shorter).max() > 0.05

    first, second = (session.run(speaking("jɛs", noise=0.667))[0] for _ in range(2))
    assert first.shape == second.shape == shorter.shape
    assert np.isfinite(first).all()
    assert np.abs(first - second).max() > 0.01
