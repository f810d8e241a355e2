"""Times llama.cpp at the steps of `python -m bench --language-models`, by its own timer.

The models have the same shapes, with random Q4_0 weights. Attention is flash attention, and the
cache is f16. A step starts from tokens, where ours starts from embeddings. No result is checked.
"""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from statistics import median

import gguf
import numpy as np

from bench import report
from bench.contenders import Array
from bench.decoders import MODELS, SMOKE, Config
from bench.flags import parser_of
from bench.measure import Record

NAMES = ("1b", "8b")
Q4_0 = gguf.GGMLQuantizationType.Q4_0
# The tokens in the cache, those given at once, and those then given one by one.
STEPS = {
    "decode at 511": (511, 0, 1),
    # llama-bench uploads the cache again before each sample, which may slow a lone token.
    "decode, mean of 480 to 511": (480, 0, 32),
    "decode at 4096": (4096, 0, 1),
    "prompt of 512": (0, 512, 0),
    "4 tokens to verify": (511, 4, 0),
}


def tensor_shapes(c: Config) -> dict[str, tuple[int, ...]]:
    """Return the weights by llama.cpp's names. A matrix has a row for each output."""
    norm, square, keys = (c.width,), (c.width, c.width), (c.key_heads * c.head_size, c.width)
    up, words = (c.inner, c.width), (c.vocabulary, c.width)
    layer = {"attn_norm": norm, "attn_q": square, "attn_k": keys, "attn_v": keys}
    layer |= {"attn_output": square, "ffn_norm": norm, "ffn_gate": up, "ffn_up": up}
    layer |= {"ffn_down": (c.width, c.inner)}
    shapes = {f"blk.{n}.{name}": shape for n in range(c.layers) for name, shape in layer.items()}
    return {"token_embd": words, **shapes, "output_norm": norm, "output": words}


def write_gguf(path: Path, config: Config) -> None:
    """Write the model, with no tokenizer."""
    rng = np.random.default_rng(0)

    @cache
    def matrix(rows: int, columns: int) -> Array:
        values = rng.standard_normal((257, columns), np.float32) * 0.5 / columns**0.5
        blocks: Array = gguf.quantize(values, Q4_0)
        return blocks[np.arange(rows) % len(blocks)]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_block_count(config.layers)
    writer.add_context_length(config.positions)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.inner)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_rope_freq_base(config.theta)
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")
    for name, shape in tensor_shapes(config).items():
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", rng.uniform(0.5, 1.5, shape).astype(np.float32))
        else:
            writer.add_tensor(f"{name}.weight", matrix(*shape), raw_dtype=Q4_0)
    path.parent.mkdir(parents=True, exist_ok=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def parse(output: str) -> Record:
    """Return the build, the device and the time of one step, from llama-bench's JSON of a test."""
    (test,) = json.loads(output)
    # The early samples compile, and raise the card's clocks.
    samples = test["samples_ns"][len(test["samples_ns"]) // 2 :]
    times = [ns / 1e6 / max(test["n_gen"], 1) for ns in samples]
    return {
        "build": f"{test['build_number']} ({test['build_commit']})",
        "device": f"{test['devices']} of {test['gpu_info']}",
        "ms": median(times),
        "min_ms": min(times),
    }


def time_step(command: list[str], cached: int, prompt: int, generated: int) -> Record:
    """Run one test. llama.cpp's log, which says what the device can do, goes to ours."""
    command = [*command, "-d", str(cached), "-p", str(prompt), "-n", str(generated), "-o", "json"]
    try:
        return parse(subprocess.check_output(command, text=True))
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"llama-bench failed: {error}")
    except (ValueError, KeyError, TypeError) as error:
        sys.exit(f"{command[0]} did not print llama-bench's JSON: {error!r}")


def main() -> int:
    """Print the times and return the exit status."""
    parser = parser_of("python -m bench.llama_cpp", __doc__)
    parser.add_argument("--llama-bench", required=True, metavar="PATH", help="llama.cpp's program")
    parser.add_argument("--models", nargs="+", choices=NAMES, default=NAMES)
    # Left to choose, llama.cpp takes the CPU where it finds no GPU.
    parser.add_argument("--device", default="Vulkan0", help="one of `llama-bench --list-devices`")
    parser.add_argument("--samples", type=int, help="of each step; the later half count (100)")
    arguments = parser.parse_args()
    if not (program := shutil.which(arguments.llama_bench)):
        parser.error(f"--llama-bench: {arguments.llama_bench} is not a program")
    if arguments.samples is not None and arguments.samples < 1:
        parser.error("--samples must be at least 1")
    configs, scale, samples = (SMOKE, 32, 2) if arguments.smoke else (MODELS, 1, 100)
    rows = [["step", "median ms", "least ms"]]
    for name in arguments.models:
        model = arguments.cache / f"llama-{name}{'-smoke' * arguments.smoke}.gguf"
        write_gguf(model, configs[name])
        command = [program, "-m", str(model), "-dev", arguments.device, "-ngl", "99", "-fa", "1"]
        command += ["-r", str(arguments.samples or samples)]
        for label, counts in STEPS.items():
            cell = time_step(command, *(n // scale if n >= scale else n for n in counts))
            rows.append([f"{name} {label}", f"{cell['ms']:.3f}", f"{cell['min_ms']:.3f}"])
    print(f"llama.cpp: build {cell['build']}, {cell['device']}", "", *report.table(rows), sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
