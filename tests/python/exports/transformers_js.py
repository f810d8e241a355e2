"""Small random models and some speech, in the folders and types that Transformers.js reads.

It needs the packages of requirements/hosts.txt.
"""

import shutil
from pathlib import Path

from samples import MINILM, download

SPOKEN = "The weather is fine today."
DECODER_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def convert(folder):
    """Move model.onnx to onnx/, and write its other types there."""
    import onnx
    import onnxslim
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.float16 import convert_float_to_float16

    (folder / "onnx").mkdir()
    plain = folder / "onnx" / "model.onnx"
    onnx.save(onnxslim.slim(onnx.load(folder / "model.onnx")), plain)
    quantize_dynamic(plain, plain.with_stem("model_quantized"), weight_type=QuantType.QUInt8)
    quantizers = {
        "q4": MatMulNBitsQuantizer(onnx.load(plain), bits=4, block_size=32, is_symmetric=True),
        "bnb4": MatMulBnb4Quantizer(onnx.load(plain), MatMulBnb4Quantizer.NF4, block_size=64),
    }
    for name, quantizer in quantizers.items():
        quantizer.process()
        onnx.save(quantizer.model.model, plain.with_stem(f"model_{name}"))
    halved = convert_float_to_float16(onnx.load(plain), keep_io_types=True)
    onnx.save(halved, plain.with_stem("model_fp16"))


def export(model, task, tokenizer, folder):
    from optimum.exporters.onnx import onnx_export_from_model

    onnx_export_from_model(model.eval(), folder, task=task, do_validation=False)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(download(tokenizer, name), folder / name)
    convert(folder)


def speak(path):
    import numpy as np
    import soxr
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(
        *(download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    )
    chunks = voice.synthesize(SPOKEN, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    # Whisper may miss a word at the very start.
    samples = np.pad(np.concatenate([chunk.audio_float_array for chunk in chunks]), 8000)
    soxr.resample(samples, voice.config.sample_rate, 16000).astype(np.float32).tofile(path)


def export_all(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    # With the usual small weights, attention would be a plain average.
    sizes = {"hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.15}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4}
    classifier = transformers.BertForSequenceClassification(
        transformers.BertConfig(**sizes, num_labels=3)
    )
    export(classifier, "text-classification", MINILM, Path(folder, "classifier"))
    decoder = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, num_key_value_heads=2, vocab_size=49152)
    )
    export(decoder, "text-generation-with-past", DECODER_TOKENIZER, Path(folder, "decoder"))
    speak(Path(folder, "speech.f32"))
