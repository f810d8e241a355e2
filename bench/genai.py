"""Times a token through onnxruntime-genai, beside the bare step of the same model.

Exits 1 if the logits are wrong or, on an H100 or H200, if a token takes too long.
"""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path
from statistics import median

import numpy as np

from bench import contenders, language_models, report
from bench.contenders import PEER, Array, Settings
from bench.decoders import MODELS, SMOKE, Config, Step, write_model
from bench.flags import parser_of
from bench.measure import Record, milliseconds, relative_error
from bench.verdicts import Verdict, is_reference_card
from bench.workloads import TOLERANCES

LEAST_SHARE = 0.8


def describe(model_file: Path, config: Config, **search: int) -> None:
    """Write what onnxruntime-genai must know of a model. Its last token ends a text."""
    names = {f"past_{part}_names": f"past_key_values.%d.{part}" for part in ("key", "value")}
    decoder = {
        "filename": model_file.name,
        "head_size": config.head_size,
        "hidden_size": config.width,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.key_heads,
        "num_hidden_layers": config.layers,
        "inputs": {"input_ids": "input_ids", "attention_mask": "attention_mask", **names},
        "session_options": {"provider_options": []},
    }
    model = {"type": "llama", "context_length": config.positions, "vocab_size": config.vocabulary}
    model |= dict.fromkeys(("eos_token_id", "pad_token_id"), config.vocabulary - 1)
    settings = {
        "model": model | {"decoder": decoder},
        "search": {"past_present_share_buffer": True, **search},
    }
    model_file.with_name("genai_config.json").write_text(json.dumps(settings), encoding="utf-8")


def generate(folder: Path, capture: str, prompt: int, seconds: float) -> tuple[float, Array, Array]:
    """Return the time of a greedy token, all the tokens, and the logits that follow them."""
    import onnxruntime_genai as genai

    import onnxruntime_ep_reprise as reprise

    genai.register_execution_provider_library(PEER, reprise.get_library_path())
    settings = genai.Config(str(folder))
    settings.append_provider("webgpu")
    settings.set_provider_option("webgpu", "enableGraphCapture", capture)
    model = genai.Model(settings)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(min_length=2 * prompt, max_length=2 * prompt)
    times: list[float] = []
    # The first conversation compiles, and the early ones raise the card's clocks.
    while len(times) < prompt or sum(times) < 3e3 * seconds:
        generator = genai.Generator(model, parameters)
        generator.append_tokens(np.arange(1, prompt + 1))
        times += [milliseconds(generator.generate_next_token) for _ in range(prompt // 8)]
        contenders.finish_compiling()
    logits = np.array(generator.get_logits())
    return median(times[len(times) // 2 :]), np.array(generator.get_sequence(0)), logits


def logits_on_cpu(folder: Path, config: Config, tokens: Array) -> Array:
    """Run the tokens as one prompt on the CPU provider."""
    import onnxruntime as ort

    session = ort.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    feed = {name: np.zeros(config.cache_shape(0), np.float16) for name, _ in config.cache_names()}
    ids = tokens[None].astype(np.int64)
    logits = session.run(["logits"], feed | {"input_ids": ids, "attention_mask": np.ones_like(ids)})
    return np.array(logits[0], np.float64)


def bare_step(model: Path, step: Step, seconds: float) -> Record:
    """Return the device, and the time of a step from embeddings to logits."""
    facts = contenders.start_reprise(Settings({}, None))
    write_model(model, step.config)
    language_models.load(("reprise", model, [step]), {}, 0)
    return facts | language_models.time_step(0, {}, seconds)


def main() -> int:
    """Print the verdicts and return the exit status."""
    parser = parser_of("python -m bench.genai", __doc__, 0.3)
    parser.add_argument("--model", choices=("1b", "8b"), default="1b")
    arguments = parser.parse_args()
    config, prompt = (SMOKE, 16) if arguments.smoke else (MODELS, 512)
    folder = arguments.cache / f"genai-{arguments.model}{'-smoke' * arguments.smoke}"
    write_model(folder / "model.onnx", sizes := config[arguments.model], tokens=True)
    describe(folder / "model.onnx", sizes)
    verdicts = []
    # Each has a process of its own, as onnxruntime-genai has its own ONNX Runtime.
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        step = Step(sizes, prompt - 1, 1)
        bare = pool.submit(bare_step, folder / "bare.onnx", step, arguments.seconds).result()
        judged = is_reference_card({"contenders": {"reprise": bare}, "smoke": arguments.smoke})
        for capture in "01":
            job = pool.submit(generate, folder, capture, prompt, arguments.seconds)
            ms, tokens, logits = job.result()
            expected = pool.submit(logits_on_cpu, folder, sizes, tokens).result()
            error, share = relative_error(logits, expected), bare["ms"] / ms
            mode = f"enableGraphCapture={capture}"
            verdicts += [
                Verdict(f"{mode} matches the CPU", f"{error:.1e}", error < TOLERANCES["f16"]),
                Verdict(
                    f"{mode} has {LEAST_SHARE:.0%} of the bare step's speed",
                    f"{share:.0%} ({ms:.3f} ms, and {bare['ms']:.3f})",
                    share >= LEAST_SHARE if judged else None,
                ),
            ]
    print(bare["device"], *report.verdict_table([asdict(each) for each in verdicts]), sep="\n")
    return int(any(verdict.met is False for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
