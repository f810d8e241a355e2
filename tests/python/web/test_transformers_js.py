"""Unmodified Transformers.js in Chromium, built once with an alias to Reprise and once without."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
from huggingface_hub import snapshot_download

import browser
from exports.transformers_js import SPOKEN, export_all
from hosts import among_hosts
from projects import install_package, vite
from samples import MINILM, SENTENCES
from tools import node
from tools.process import run
from web_hosts import SCRIPTS, Server

pytestmark = pytest.mark.full

WHISPER = "Xenova/whisper-tiny.en"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = shutil.copytree(SCRIPTS / "app", tmp_path_factory.mktemp("web") / "app")
    node.require(project)
    install_package(project)
    build = vite(project, "build", "--base", "./", "--outDir")
    run(*build, "dist/reprise", cwd=project)
    (project / "vite.config.mjs").unlink()
    run(*build, "dist/peer", cwd=project)
    models = tmp_path_factory.mktemp("models")
    among_hosts(export_all, str(models))
    for name, repository in {"minilm": MINILM, "whisper": WHISPER}.items():
        (models / name).symlink_to(snapshot_download(repository))
    ort = project / "node_modules/onnxruntime-web/dist"
    with Server(app=project / "dist", models=models, ort=ort) as server:
        yield server
        server.shutdown()


def infer_on(site, build, task, model, settings, *rest):
    with browser.chromium(webgpu=True) as page:
        page.goto(f"{site.url}/app/{build}/index.html")
        return json.loads(page.evaluate("words => infer(words)", [task, model, settings, *rest]))


@pytest.fixture
def both(site):
    """Return Reprise's result, and that of onnxruntime-web on the CPU."""

    def infer(task, model, dtype, given, options, device="webgpu", caches=(), part="result"):
        call = partial(infer_on, site)
        ours = call("reprise", task, model, {"dtype": dtype, "device": device}, given, options)
        # Its optimiser breaks some of these files.
        plain = {"graphOptimizationLevel": "disabled"}
        settings = {"dtype": dtype, "device": "wasm", "session_options": plain}
        theirs = call("peer", task, model, settings, given, options)
        assert (ours["submits"] > 0, theirs["submits"]) == (True, 0)
        assert ours["caches"] == list(caches)
        return ours[part], theirs[part]

    return infer


def test_the_build_holds_none_of_microsofts_files(site):
    (engine,) = (site.folders["app"] / "reprise").rglob("*.wasm")
    assert engine.name.startswith("reprise")


def test_embeddings(both):
    options = {"pooling": "mean", "normalize": True}
    ours, theirs = both("feature-extraction", "minilm", "fp32", SENTENCES, options)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_embeddings_with_the_defaults_of_transformers_js(both):
    options = {"pooling": "mean", "normalize": True}
    ours, theirs = both("feature-extraction", "minilm", "q8", SENTENCES, options, device="wasm")
    # Each layer rounds its input to bytes, and a value at a boundary may go either way.
    assert (np.multiply(ours, theirs).sum(1) > 0.99).all()


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("fp32", 1e-4), ("q4", 1e-4), ("bnb4", 1e-4), ("fp16", 1e-2)]
)
def test_classification(both, dtype, tolerance):
    # Transformers.js asks for shader-f16 before it gives WebGPU such a model. Reprise needs none.
    device = "wasm" if dtype == "fp16" else "webgpu"
    results = both("text-classification", "classifier", dtype, SENTENCES, {"top_k": 3}, device)
    ours, theirs = (
        [[each["score"] for each in sorted(row, key=lambda each: each["label"])] for row in result]
        for result in results
    )
    np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize("dtype", ["fp32", "q4", "bnb4"])
def test_text_generation_keeps_its_cache_on_the_gpu(both, dtype):
    options = {"max_new_tokens": 12, "do_sample": False, "return_full_text": False}
    ours, theirs = both(
        "text-generation", "decoder", dtype, SENTENCES[0], options, caches=["gpu-buffer"]
    )
    assert ours == theirs
    assert len(ours[0]["generated_text"]) > 12


def test_text_generation_in_bytes(both):
    """Once a value at a boundary rounds to the other byte, so do many of those after it.

    So the two may differ, but by less than the bytes cost, for as long as they choose alike.
    """

    def logits(dtype):
        options = {"max_new_tokens": 12, "do_sample": False}
        task = ("text-generation", "decoder", dtype, SENTENCES[0], options)
        return np.array(both(*task, caches=["gpu-buffer"], part="logits"))

    ours, theirs = logits("q8")
    _, exact = logits("fp32")
    cost = np.linalg.norm(theirs[0] - exact[0])
    shared = 1 + np.cumprod(ours.argmax(1) == theirs.argmax(1)).sum()
    assert shared > 4
    np.testing.assert_array_less(np.linalg.norm(ours - theirs, axis=1)[:shared], cost)
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)


def test_sampling_runs_its_own_small_models(both):
    options = {"max_new_tokens": 6, "do_sample": True, "top_k": 1}
    ours, theirs = both(
        "text-generation", "decoder", "fp32", SENTENCES[1], options, caches=["gpu-buffer"]
    )
    assert ours == theirs


@pytest.mark.parametrize("dtype", ["fp32", "q8"])
def test_whisper(both, dtype):
    speech = {"audio": "/models/speech.f32"}
    ours, theirs = both(
        "automatic-speech-recognition", "whisper", dtype, speech, {}, caches=["gpu-buffer"]
    )
    assert ours["text"].strip() == theirs["text"].strip() == SPOKEN
