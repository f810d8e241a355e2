"""Small random decoders, exported by Optimum and converted as for Transformers.js.

It needs the packages of requirements/hosts.txt.
"""

from pathlib import Path

VOCABULARY = 128


def configurations():
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": VOCABULARY}
    # With the usual small weights, attention would be a plain average.
    sizes |= {"initializer_range": 0.15}
    return {
        "llama": transformers.LlamaConfig(**sizes, tie_word_embeddings=True),
        "qwen2": transformers.Qwen2Config(**sizes),
        "gpt2": transformers.GPT2Config(VOCABULARY, 128, 64, 2, 4, initializer_range=0.15),
    }


def convert(folder):
    """Write q4, fp16 and q4f16 beside model.onnx. Inputs and outputs stay f32."""
    import onnx
    import onnxslim
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.float16 import convert_float_to_float16

    slim = folder / "slim.onnx"
    onnx.save(onnxslim.slim(onnx.load(folder / "model.onnx")), slim)
    quantizer = MatMulNBitsQuantizer(onnx.load(slim), bits=4, block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "q4.onnx")
    for source, name in (slim, "fp16"), (folder / "q4.onnx", "q4f16"):
        halved = convert_float_to_float16(onnx.load(source), keep_io_types=True)
        onnx.save(onnxslim.slim(halved), folder / f"{name}.onnx")


def export_all(folder):
    import torch
    import transformers
    from optimum.exporters.onnx import onnx_export_from_model

    for family, configuration in configurations().items():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(configuration).eval()
        output = Path(folder, family)
        onnx_export_from_model(model, output, task="text-generation-with-past", do_validation=False)
        convert(output)
