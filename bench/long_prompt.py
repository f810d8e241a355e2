"""Measures the time and the memory of one long prompt, on the device and on the host.

Exits 1 if its logits differ from those of the same prompt in chunks, or a memory is over its bound.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench import contenders, report
from bench.contenders import REPRISE, Array, Settings
from bench.decoders import MODELS, SMOKE, Config, write_model
from bench.flags import parser_of
from bench.measure import milliseconds, relative_error
from bench.verdicts import Verdict
from bench.workloads import TOLERANCES

CHUNKS = 16


def read_prompt(session: Any, config: Config, caches: list[Any], x: Array, chunks: int) -> Array:
    """Return the logits after the embeddings `x`."""
    binding, total = session.io_binding(), 0
    binding.bind_output("logits")
    for (past, present), cache in zip(config.cache_names(), caches, strict=True):
        binding.bind_ortvalue_input(past, cache)
        binding.bind_ortvalue_output(present, cache)
    for chunk in np.split(x, chunks, axis=1):
        total += chunk.shape[1]
        binding.bind_cpu_input("inputs_embeds", np.ascontiguousarray(chunk))
        binding.bind_cpu_input("seqlens_k", np.array([total - 1], np.int32))
        binding.bind_cpu_input("total_sequence_length", np.array([total], np.int32))
        session.run_with_iobinding(binding)
    return np.array(binding.get_outputs()[0].numpy())


def measure(model: Path, config: Config, weight_bytes: int, judged: bool) -> list[Verdict]:
    """Give the model all its positions, first in chunks and then at once."""
    import onnxruntime as ort

    import onnxruntime_ep_reprise as reprise

    print(", ".join(contenders.start_reprise(Settings({}, None)).values()), flush=True)
    tokens, rng = config.positions, np.random.default_rng(0)
    x = rng.standard_normal((1, tokens, config.width), np.float32).astype(np.float16)
    empty = np.zeros(config.cache_shape(tokens), np.float16)
    caches = [ort.OrtValue.ortvalue_from_numpy(empty, "webgpu", 0) for _ in config.cache_names()]
    held = weight_bytes + empty.nbytes * len(caches)
    before = psutil.Process().memory_info().rss
    session = contenders.open_session(model, REPRISE, {})
    verdicts, logits, scratch = [], [], []
    for chunks in CHUNKS, 1:
        ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(empty)] * len(caches), caches)
        read = partial(read_prompt, session, config, caches, x, chunks)
        logits.append(read())
        contenders.finish_compiling()
        if chunks == CHUNKS:
            kept = (psutil.Process().memory_info().rss - before) / weight_bytes
            met = kept < 0.5 if judged else None
            verdicts.append(Verdict("the host keeps under half the weights", f"{kept:.2f}", met))
        ms = milliseconds(read)
        scratch.append(reprise.stats()["device_bytes"] - held)
        print(f"{chunks} x {tokens // chunks} tokens: {ms:.0f} ms, {scratch[-1] >> 20} MiB")
    growth = scratch[1] / scratch[0]
    met = growth <= CHUNKS if judged else None
    verdicts.append(Verdict("scratch grows at most as the tokens do", f"{growth:.1f} x", met))
    error = relative_error(logits[1], logits[0].astype(np.float64))
    return [*verdicts, Verdict("both give the same", f"{error:.1e}", error < TOLERANCES["f16"])]


def main() -> int:
    """Print the verdicts and return the exit status."""
    parser = parser_of("python -m bench.long_prompt", __doc__)
    parser.add_argument("--model", choices=MODELS, default="1b")
    arguments = parser.parse_args()
    models, tokens = (SMOKE, 256) if arguments.smoke else (MODELS, 32_000)
    config = replace(models[arguments.model], positions=tokens)
    model = arguments.cache / f"long-{arguments.model}{'-smoke' * arguments.smoke}.onnx"
    job = (model, config, write_model(model, config), not arguments.smoke)
    # A new process has none of the memory that writing the model took.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        verdicts = pool.submit(measure, *job).result()
    print(*report.verdict_table([asdict(each) for each in verdicts]), sep="\n")
    return int(any(verdict.met is False for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
