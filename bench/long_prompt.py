"""Measures the time and the memory of one long prompt, on the device and on the host.

Exits 1 if its logits differ from those of the prompt run whole, or a memory is over its bound.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from bench import contenders, report
from bench.contenders import REPRISE, Array, Settings
from bench.decoders import MODELS, SMOKE, Config, write_model
from bench.flags import parser_of
from bench.measure import milliseconds, relative_error
from bench.verdicts import Verdict
from bench.workloads import TOLERANCES


@dataclass(frozen=True)
class Reading:
    """What a prompt gave and took. Memory is in bytes."""

    logits: Array
    weights: int
    caches: int
    scratch: int  # on the device
    host: int  # how much the process grew


def read_prompt(folder: Path, config: Config, tokens: int, chunk: int | None) -> Reading:
    """Write the model, and run it in a new process, which has none of the memory that took."""
    model = folder / f"long-{config.width}-{config.inner}.onnx"
    job = (model, config, write_model(model, config), tokens, chunk)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *job).result()


def measure(model: Path, config: Config, weights: int, tokens: int, chunk: int | None) -> Reading:
    """Give the model `tokens` in one run. `chunk` is the option promptChunk."""
    import onnxruntime as ort

    import onnxruntime_ep_reprise as reprise

    device = ", ".join(contenders.start_reprise(Settings({}, None)).values())
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, tokens, config.width), np.float32).astype(np.float16)
    empty = np.zeros(config.cache_shape(config.positions), np.float16)
    embeddings = ort.OrtValue.ortvalue_from_numpy(x, "webgpu", 0)
    caches = [ort.OrtValue.ortvalue_from_numpy(empty, "webgpu", 0) for _ in config.cache_names()]
    before = psutil.Process().memory_info().rss
    options = {} if chunk is None else {"promptChunk": str(chunk)}
    session = contenders.open_session(model, REPRISE, options)
    binding = session.io_binding()
    binding.bind_output("logits")
    binding.bind_ortvalue_input("inputs_embeds", embeddings)
    for (past, present), cache in zip(config.cache_names(), caches, strict=True):
        binding.bind_ortvalue_input(past, cache)
        binding.bind_ortvalue_output(present, cache)

    def read() -> Array:
        binding.bind_cpu_input("seqlens_k", np.array([tokens - 1], np.int32))
        binding.bind_cpu_input("total_sequence_length", np.array([tokens], np.int32))
        session.run_with_iobinding(binding)
        return np.array(binding.get_outputs()[0].numpy())

    logits = read()
    contenders.finish_compiling()
    ms = milliseconds(read)
    host = psutil.Process().memory_info().rss - before
    cached = empty.nbytes * len(caches)
    scratch = reprise.stats()["device_bytes"] - weights - cached - x.nbytes
    what = f"{weights >> 20} MiB, {tokens} tokens, {options or 'no option'}"
    print(f"{device}: {what}: {ms:.0f} ms, {scratch >> 20} MiB of scratch", flush=True)
    return Reading(logits, weights, cached, scratch, host)


def main() -> int:
    """Print the verdicts and return the exit status."""
    parser = parser_of("python -m bench.long_prompt", __doc__)
    parser.add_argument("--model", choices=MODELS, default="1b")
    arguments = parser.parse_args()
    models, tokens = (SMOKE, 256) if arguments.smoke else (MODELS, 32_000)
    config = replace(models[arguments.model], positions=tokens)
    read, chunk = partial(read_prompt, arguments.cache), 32 if arguments.smoke else None
    long, whole = read(config, tokens, chunk), read(config, tokens, 0)
    quarter = read(config, tokens // 4, chunk)
    # Wider layers bring more weights, with as many dispatches and the same driver.
    narrow, wide = (read(replace(config, inner=n * config.inner), 1, chunk) for n in (1, 4))
    growth = (long.scratch - quarter.scratch) / (long.caches / config.layers)
    kept = (wide.host - narrow.host) / (wide.weights - narrow.weights)
    error = relative_error(long.logits, whole.logits.astype(np.float64))
    bounded = {
        "four times the tokens add at most one layer's cache to the scratch": (growth, 1),
        "the host grows by under 2% of what the weights do": (kept, 0.02),
    }
    verdicts = [
        Verdict(name, f"{value:.3f}", None if arguments.smoke else value <= bound)
        for name, (value, bound) in bounded.items()
    ]
    verdicts.append(Verdict("chunks give the same", f"{error:.1e}", error < TOLERANCES["f16"]))
    print(f"Scratch is {long.scratch / (long.weights + long.caches):.2f} of weights and cache.")
    print(*report.verdict_table([asdict(each) for each in verdicts]), sep="\n")
    return int(any(verdict.met is False for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
