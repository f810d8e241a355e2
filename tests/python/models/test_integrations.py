"""The examples of examples/integrations, against the CPU provider."""

import os
import runpy
import signal
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

import onnxruntime_ep_reprise as reprise
from harness import PROVIDER, Reference, assert_model_close, counting
from hosts import EXAMPLES, among_hosts
from onnxruntime_ep_reprise._default import sessions
from samples import SENTENCES, download
from test_adapters import two_adapters

pytestmark = pytest.mark.full

CPU = "CPUExecutionProvider"
# Each of MiniLM's six layers has four products at least.
MINILM_DISPATCHES = 24


def run_as_script(name, *arguments):
    """Return the script's globals, and the dispatches that this new process has made."""
    sys.argv = [name, *arguments]
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return names, reprise.stats()["dispatches"]


def embed_with(name):
    names, dispatches = run_as_script(name, *SENTENCES)
    assert dispatches >= MINILM_DISPATCHES
    with counting() as growth:
        expected = names["embed"](SENTENCES, CPU)
    assert growth["dispatches"] == 0
    assert_model_close([names["vectors"]], [expected])


@pytest.mark.parametrize("name", ["with_fastembed", "with_sentence_transformers"])
def test_embedding_libraries(name):
    assert f" 1.000  {SENTENCES[0]}" in among_hosts(embed_with, name).stdout


def complete_with_optimum(prompt):
    names, dispatches = run_as_script("with_optimum", prompt)
    assert dispatches >= names["TOKENS"] * 24
    print(names["complete"](prompt, CPU))


def test_optimum_generates_the_cpu_providers_text():
    prompt = "The lighthouse keeper climbed the stairs, and"
    printed = among_hosts(complete_with_optimum, prompt).stdout
    _, ours, theirs = printed.removesuffix("returned\n").split(prompt)
    assert ours == theirs
    assert len(set(ours.split())) > 5


def speak_with_piper(file):
    from piper import PiperVoice, SynthesisConfig

    names, dispatches = run_as_script("with_piper", "Good morning.", file)
    assert dispatches > 100
    with wave.open(file) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16)
        assert 0.3 < samples.size / sound.getframerate() < 3
    assert samples.std() > 500

    with sessions.suspended():
        on_cpu = Reference(download(names["VOICES"], names["VOICE"])).engine
    assert on_cpu.get_providers() == [CPU]
    quiet = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    ((ours,), (theirs,)) = (
        [chunk.audio_float_array for chunk in voice.synthesize("Yes.", quiet)]
        for voice in (names["voice"], PiperVoice(on_cpu, names["voice"].config))
    )
    assert ours.shape == theirs.shape
    # The bound of test_piper.py, which gives the reason.
    assert np.linalg.norm(ours - theirs) <= 1e-3 * np.linalg.norm(theirs)


def test_piper(tmp_path):
    among_hosts(speak_with_piper, str(tmp_path / "speech.wav"))


def embed_on_sessions(name, sessions, results):
    from minilm import MiniLM

    names, total = run_as_script(name, *SENTENCES)
    with counting() as growth:
        MiniLM(PROVIDER).embed(SENTENCES)
    assert round(total / growth["dispatches"]) == sessions
    expected = MiniLM(CPU).embed(SENTENCES)
    assert_model_close([names[result] for result in results], [expected] * len(results))


def test_several_gpus(tmp_path):
    among_hosts(embed_on_sessions, "several_gpus", 2, ["vectors"], **two_adapters(tmp_path))


def test_beside_microsofts_provider():
    among_hosts(embed_on_sessions, "beside_microsoft", 1, ["ours", "theirs"])


def embed_with_ray(folder):
    import pyarrow.parquet

    import minilm
    import with_ray

    class Mortal(with_ray.Embedder):
        """The first to finish a second batch is killed before it can hand that over."""

        batches = 0

        def __call__(self, batch):
            before = reprise.stats()["dispatches"]
            batch = super().__call__(batch)
            self.batches += 1
            if self.batches == 2:
                try:
                    Path(folder, "killed").symlink_to(str(os.getpid()))
                except FileExistsError:
                    pass
                else:
                    os.kill(os.getpid(), signal.SIGKILL)
            notes = {"gpu": self.gpu, "dispatches": reprise.stats()["dispatches"] - before}
            return batch | {key: np.full(len(batch["text"]), note) for key, note in notes.items()}

    lines = [f"Line {number} of the café's book." for number in range(98)]
    Path(folder, "corpus.txt").write_text("\n".join(lines), encoding="utf-8")
    with_ray.Embedder = Mortal
    sys.argv = ["with_ray", f"{folder}/corpus.txt", f"{folder}/out", "--batch-size", "4"]
    with_ray.main()

    assert Path(folder, "killed").is_symlink()
    rows = pyarrow.parquet.read_table(f"{folder}/out").to_pydict()
    assert sorted(rows["text"]) == sorted(lines)
    assert set(rows["gpu"]) == set(minilm.gpus()) >= {0, 1}
    assert min(rows["dispatches"]) >= MINILM_DISPATCHES
    expected = minilm.MiniLM(CPU).embed(rows["text"])
    assert_model_close(np.array(rows["embedding"], np.float32), expected)


def test_ray_loses_no_row_when_a_worker_is_killed(tmp_path):
    among_hosts(embed_with_ray, str(tmp_path), **two_adapters(tmp_path))
