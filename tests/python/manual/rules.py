"""What some blocks of the manual need in order to run. Any other runs as it is."""

from collections.abc import Callable
from dataclasses import dataclass

import debuggers
import ort_release
from onnxruntime_ep_reprise import _library
from tools import debian


@dataclass(frozen=True)
class Rule:
    pattern: str
    """A regular expression, found in each block that the rule is for."""
    reduced: str | None = None
    """Takes the place of what the pattern matched, where that would take too long or too much."""
    given: Callable | None = None
    """Gets the Workshop, to make files in. It may return variables for the block."""
    before: str = ""
    after: str = ""
    """Code in the block's language."""
    prints: str = ""
    full: bool = False
    """Whether the block waits for `./dev test --full`."""
    sample: Callable | None = None
    """The block is no program. This gets the Workshop and the text, and gives it to its reader."""


def _log(shop):
    shop.run("sh", "REPRISE_VERBOSE=profile_exec python serve.py > run.log")


def _older_profile(shop):
    shop.run("sh", "reprise profile minilm.onnx --html old.html")


def _ort(shop):
    return {"ORT": str(ort_release.lay_out(shop.folder / "ort"))}


def _renderdoc(shop):
    programs = debian.unpack("renderdoccmd").environment(shop.env)["PATH"]
    variables = debuggers.renderdoc_environment(shop.folder / "renderdoc") | {"PATH": programs}
    if shop.env.get("REPRISE_BACKEND") == "opencl":  # It refuses frame capture.
        variables["REPRISE_BACKEND"] = "webgpu"
    return variables


def _genai_model(shop):
    import test_genai

    (shop.folder / "model-folder").mkdir()
    test_genai.write_model(shop.folder / "model-folder")


def _decoder(shop):
    import test_language_models

    _, path = test_language_models.tiny(shop.folder, layers=1, dtype="float16")
    path.rename(shop.folder / "decoder.onnx")


def _speech(shop):
    import test_language_models

    test_language_models.write_good_morning(shop.folder / "speech.wav")


def _reads_as_a_log(shop, text):
    (shop.folder / "sample.log").write_text(text, encoding="utf-8")
    assert shop.run("sh", "reprise verbose-report sample.log").splitlines()[-1].startswith("1 kern")
    _log(shop)
    assert text.splitlines()[0] in (shop.folder / "run.log").read_text("utf-8").splitlines()


def _is_what_tune_writes(shop, text):
    line = text.partition(' "')[0]
    code = f"print({_library.__name__}.keep_tuning(0, [{line.split(maxsplit=2)[2]!r}]))"
    file = shop.run("python", f"import {_library.__name__}\n{code}").strip()
    assert f'{line} "' in (shop.folder / file).read_text("utf-8")


def _is_what_explain_prints(shop, text):
    assert text in shop.run("sh", "reprise explain model.onnx --dim n=3 --ir")


def _passes_as_a_case(shop, text):
    import test_operators

    names = dict(vars(test_operators.elementwise))
    exec(f"def cases(): {text}", names)
    test_operators.test_static(next(names["cases"]()))


_CACHE_BEFORE = """
session = ort.InferenceSession("decoder.onnx", providers=[reprise.get_ep_name()])
cache_names = [(f"past_key_values.0.{n}", f"present.0.{n}") for n in ("key", "value")]
key_heads, capacity, head_size = 2, 32, 16
"""
_CACHE_AFTER = """
binding.bind_cpu_input("input_ids", np.array([[5, 17, 42]]))
binding.bind_cpu_input("attention_mask", np.ones((1, 3), np.int64))
binding.bind_output("logits")
session.run_with_iobinding(binding)
assert cache.numpy().any(axis=(0, 1, 3)).tolist() == [True] * 3 + [False] * 29
"""
_GENAI_AFTER = """
genai.Generator(model, genai.GeneratorParams(model)).append_tokens([5, 17])
assert reprise.stats()["dispatches"] > 0
"""
_SMALL = "--smoke --seconds 0.01 --contenders reprise"

RULES = [
    # These are running already, and would start this test again.
    Rule(
        r"(?m)^\./dev test( --full)? *(#|$)",
        r"./dev test\1 build \2",
    ),
    Rule(r"(?m)^\./dev lint *(#|$)", r"./dev lint layers \1"),
    Rule(r"\./dev test \w+ .*-- ", full=True),
    # Nothing is installed beside the tests. The stage `install` installs the wheel.
    Rule(r"pip install", "pip install --dry-run --no-deps", full=True),
    # The stage `wheels` builds them.
    Rule(r"\./dev wheel", "./dev wheel --help", prints="win_amd64"),
    # The stage `web` builds the package, and runs its demo and its benchmark.
    Rule(r"\./dev (\w+) --web", r"./dev --help | grep -w \1", prints="--web"),
    Rule(r"\./dev demo(?! --web)", prints="CPU provider"),
    Rule(r"\./dev bench(?! --web)", f"./dev bench {_SMALL} --workloads mlp", full=True),
    Rule(r" --(sweep|wide)\b", ""),
    Rule(r"bench\.precisions \w+", r"\g<0> --smoke --seconds 0 --workloads mlp", full=True),
    # test_bench.py runs them.
    Rule(r"bench\.(genai|llama_cpp|long_prompt|threads)\b", r"\g<0> --help", prints="--smoke"),
    Rule(r"--graphs \d+ --jobs \d+", "--graphs 2 --jobs 1"),
    # Its window would never close.
    Rule(r"qrenderdoc (\S+)", r"renderdoccmd convert -f \1 -o frame.xml -c xml", given=_renderdoc),
    Rule(r"verbose-report run.log --line", given=_log),
    Rule(r"--baseline old.html", given=_older_profile, prints="before", full=True),
    Rule(r"reprise tune", prints="Kept in", full=True),
    Rule(r"\$ORT\b", given=_ort, prints="match the CPU provider"),
    Rule(r"examples/chat.py", prints="Paris", full=True),
    Rule(r"speech.wav", given=_speech, prints="ood morning", full=True),
    Rule(r"genai.Model\(", given=_genai_model, after=_GENAI_AFTER),
    Rule(r"in cache_names", given=_decoder, before=_CACHE_BEFORE, after=_CACHE_AFTER),
    Rule(r"^yield case", sample=_passes_as_a_case),
    Rule(r"^%0: ", sample=_is_what_explain_prints),
    Rule(r"^reprise_verbose,", sample=_reads_as_a_log),
    Rule(r"^reprise-tuning ", sample=_is_what_tune_writes),
]
