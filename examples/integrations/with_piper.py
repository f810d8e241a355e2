"""Speaks a text with Piper.

pip install piper-tts huggingface-hub
python with_piper.py "Good morning to you." speech.wav
"""

import sys
import wave

from huggingface_hub import hf_hub_download
from piper import PiperVoice

import onnxruntime_ep_reprise as reprise

VOICES = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

if __name__ == "__main__":
    if len(sys.argv) != 3 or not sys.argv[1].strip():
        sys.exit(__doc__)
    reprise.register(default=True)
    voice = PiperVoice.load(
        hf_hub_download(VOICES, VOICE), hf_hub_download(VOICES, f"{VOICE}.json")
    )
    with wave.open(sys.argv[2], "wb") as file:
        voice.synthesize_wav(sys.argv[1], file)
