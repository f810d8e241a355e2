"""Transcribes English speech with Whisper-tiny.

    python examples/transcribe.py speech.wav

The first run downloads the weights and exports them to ONNX, which takes PyTorch and Transformers.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import soundfile
import soxr
import torch
import transformers
from numpy.typing import NDArray

import onnxruntime_ep_reprise as reprise

REPOSITORY = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
RATE, WINDOW, MOST_TOKENS = 16_000, 30 * 16_000, 224
FOLDER = Path(__file__).parents[1] / ".cache" / "examples"


class Decoder(torch.nn.Module):
    """From the tokens so far and the encoded sound to the next token's logits."""

    def __init__(self, whisper: Any) -> None:
        super().__init__()
        self.whisper = whisper

    def forward(self, tokens: torch.Tensor, sound: torch.Tensor) -> Any:
        """Run the decoder."""
        # Without a mask, Transformers looks for packed sequences in a way that ONNX lacks.
        states = self.whisper.model.decoder(
            tokens, torch.ones_like(tokens), encoder_hidden_states=sound, use_cache=False
        )
        return self.whisper.proj_out(states.last_hidden_state[0, -1])


def export(folder: Path) -> tuple[Path, Path]:
    """Return the encoder and the decoder, which are written if the folder lacks them."""
    paths = folder / "whisper-encoder.onnx", folder / "whisper-decoder.onnx"
    if all(path.exists() for path in paths):
        return paths
    folder.mkdir(parents=True, exist_ok=True)
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(REPOSITORY)
    decoder_inputs = {
        "tokens": torch.ones(1, 5, dtype=torch.int64),
        "sound": torch.ones(1, 1500, 384),
    }
    parts: tuple[tuple[Any, dict[str, torch.Tensor], dict[str, dict[int, str]]], ...] = (
        (whisper.model.encoder, {"features": torch.ones(1, 80, 3000)}, {}),
        (Decoder(whisper).eval(), decoder_inputs, {"tokens": {1: "length"}}),
    )
    for path, (module, inputs, axes) in zip(paths, parts, strict=True):
        unfinished = path.with_suffix(".part")
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module,
                tuple(inputs.values()),
                unfinished,
                input_names=list(inputs),
                output_names=["y"],
                dynamic_axes=axes,
                opset_version=20,
                dynamo=False,
            )
        unfinished.replace(path)
    return paths


def read_sound(path: Path) -> NDArray[np.float32]:
    """Return one channel at Whisper's rate."""
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return np.asarray(soxr.resample(samples.mean(axis=1), rate, RATE), np.float32)


def transcribe(samples: NDArray[np.float32], folder: Path) -> Iterator[str]:
    """Yield the text of each 30 seconds."""
    reprise.register()
    encoder, decoder = (
        ort.InferenceSession(path, providers=[reprise.get_ep_name()], enable_fallback=False)
        for path in export(folder)
    )
    processor: Any = transformers.WhisperProcessor.from_pretrained(REPOSITORY)
    end = processor.tokenizer.eos_token_id
    for start in range(0, len(samples), WINDOW):
        window = processor(samples[start : start + WINDOW], sampling_rate=RATE, return_tensors="np")
        encoding, decoding = encoder.io_binding(), decoder.io_binding()
        encoding.bind_cpu_input("features", window.input_features)
        encoding.bind_output("y", "webgpu")
        encoder.run_with_iobinding(encoding)
        # The encoded sound stays on the device.
        decoding.bind_ortvalue_input("sound", encoding.get_outputs()[0])
        decoding.bind_output("y")
        tokens = processor.tokenizer.convert_tokens_to_ids(PROMPT)
        while tokens[-1] != end and len(tokens) < MOST_TOKENS:
            decoding.bind_cpu_input("tokens", np.array([tokens]))
            decoder.run_with_iobinding(decoding)
            # Past the end of text come only the tokens for languages, tasks and times.
            tokens.append(int(decoding.copy_outputs_to_cpu()[0][: end + 1].argmax()))
        yield processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()


def main() -> int:
    """Run the example."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sound", type=Path, help="a WAV, FLAC, Ogg or MP3 file")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where the models are kept")
    arguments = parser.parse_args()
    try:
        samples = read_sound(arguments.sound)
    except soundfile.SoundFileError as error:
        parser.exit(2, f"Cannot read the sound: {error}\n")
    for text in transcribe(samples, arguments.folder):
        print(text, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
