"""Speaks a text with Piper.

pip install piper-tts huggingface-hub
python with_piper.py "Good morning to you." speech.wav
"""

import json
import sys
import wave
from pathlib import Path

import onnxruntime as ort
from huggingface_hub import hf_hub_download
from piper import PiperConfig, PiperVoice

import onnxruntime_ep_reprise as reprise

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def load_voice(provider: str = "RepriseExecutionProvider") -> PiperVoice:
    """`PiperVoice.load` offers only the CPU and CUDA, but the constructor takes any session."""
    reprise.register()
    session = ort.InferenceSession(hf_hub_download(VOICES, VOICE), providers=[provider])
    settings = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    return PiperVoice(session=session, config=PiperConfig.from_dict(settings))


if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[1].strip():
        sys.exit(__doc__)
    voice = load_voice()
    with wave.open(sys.argv[2], "wb") as file:
        voice.synthesize_wav(sys.argv[1], file)
