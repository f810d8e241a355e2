"""The time from the import to a model's first result, in a new process, and its peak of memory."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

from bench import contenders, decoders
from bench.contenders import PEER_OPTIONS, Array, Settings
from bench.measure import Record, load_data, relative_error
from bench.workloads import TOLERANCES, Case

WORKLOADS = ("resnet-1", "bert-1x128")
CONTENDERS = ("reprise", "peer")
REPEATS = 3
PROMPT = 16


@dataclass(frozen=True)
class Subject:
    """A model, with the inputs of its first run and what the CPU provider makes of them."""

    name: str
    model: Path
    feed: Mapping[str, Array]
    reference: Array
    tolerance: float
    weight_bytes: int = 0  # Given where they are external data.


def subject_of(case: Case) -> Subject:
    """Return a workload as it was exported."""
    x, y = load_data(case)
    return Subject(case.workload.name, case.model, {"x": x}, y, TOLERANCES[case.precision])


def with_external_data(subject: Subject, folder: Path) -> Subject:
    """Return the same model with its weights in a file beside it."""
    import onnx

    model, data = folder / f"{subject.name}.onnx", folder / f"{subject.name}.data"
    onnx.save(onnx.load(subject.model), model, save_as_external_data=True, location=data.name)
    name = f"{subject.name} with external data"
    return replace(subject, name=name, model=model, weight_bytes=data.stat().st_size)


def decoder(folder: Path, smoke: bool) -> Subject:
    """Return the 1B decoder with a short prompt."""
    config = (decoders.SMOKE if smoke else decoders.MODELS)["1b"]
    model, step = folder / "decoder.onnx", decoders.Step(config, 0, 1 if smoke else PROMPT)
    size = decoders.write_model(model, config)
    inputs, past = step.feed()
    feed = inputs | {name: past for name, _ in config.cache_names()}
    (logits,) = decoders.reference_logits(model, [step])
    return Subject("1b decoder", model, feed, logits, TOLERANCES["f16"], size)


def trivial(folder: Path) -> Subject:
    """Return a model of one node, whose process holds only the libraries and the device."""
    x, model = np.ones(4, np.float32), folder / "trivial.onnx"
    model.write_bytes(contenders.one_node_model("Neg", x))
    return Subject("one node", model, {"x": x}, -x, TOLERANCES["f32"])


@contextmanager
def new_caches() -> Iterator[dict[str, str]]:
    """Yield what gives NVIDIA's and Mesa's drivers and Reprise an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        names = ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "REPRISE_CACHE_DIR")
        yield dict.fromkeys(names, folder)


@dataclass(frozen=True)
class Starter:
    """Starts one contender's processes."""

    contender: str
    settings: Settings
    timeout: float
    folder: Path

    def once(self, subject: Subject, caches: Mapping[str, str], **entries: str) -> Record:
        """Start a process, and check its output. `entries` are the session's."""
        feed, output = self.folder / "feed.npz", self.folder / "output.npy"
        np.savez(feed, allow_pickle=False, **subject.feed)
        ours = self.contender == "reprise"
        job = {
            "contender": self.contender,
            "peer_folder": str(self.settings.peer_folder or ""),
            "options": dict(self.settings.provider_options) if ours else PEER_OPTIONS,
            "entries": entries,
            "model": str(subject.model),
            "feed": str(feed),
            "output": str(output),
        }
        # A process inherits the peak of the one that it is forked from, so a shell stands between.
        shell = ("sh", "-c", '"$@"; exit $?', "sh")
        command = [*shell, sys.executable, "-m", "bench.first_result", json.dumps(job)]
        try:
            done = subprocess.run(
                command,
                env={**os.environ, **caches},
                cwd=Path(__file__).parents[1],
                capture_output=True,
                text=True,
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            return {"problem": f"no answer in {self.timeout:g} s"}
        if done.returncode != 0:
            return {"problem": done.stderr.strip().rpartition("\n")[2] or "the process ended"}
        error = relative_error(np.load(output), subject.reference)
        if not error < subject.tolerance:
            return {"problem": f"wrong output: {error:.2e} from the CPU provider's"}
        record: Record = json.loads(done.stdout.splitlines()[-1])
        return record

    def cold_and_warm(self, subject: Subject) -> tuple[Record, Record]:
        """Start twice, so that the first fills the caches of the second."""
        with new_caches() as caches:
            return self.once(subject, caches), self.once(subject, caches)

    def compiled(self, subject: Subject) -> Subject:
        """Return the subject as a compiled model."""
        model = self.folder / f"{subject.name}_ctx.onnx"
        with new_caches() as caches:
            entries = {"ep.context_enable": "1", "ep.context_file_path": str(model)}
            self.once(subject, caches, **entries)
        return replace(subject, model=model)


def medians(answers: Sequence[Record]) -> Record:
    """Return the median of each figure, or the first problem."""
    if failed := next((answer for answer in answers if "problem" in answer), None):
        return failed
    return {key: median(answer[key] for answer in answers) for key in answers[0]}


def time_subject(subject: Subject, starters: Sequence[Starter], runs: int) -> Record:
    """Return four rows. Microsoft's provider compiles no model, so it always loads the original."""
    pairs: dict[str, list[tuple[Record, Record]]] = {}
    ours = [(each, each.compiled(subject)) for each in starters if each.contender == "reprise"]
    for _ in range(runs):
        for starter in starters:
            pairs.setdefault(starter.contender, []).append(starter.cold_and_warm(subject))
        for starter, compiled in ours:
            pairs.setdefault("compiled", []).append(starter.cold_and_warm(compiled))
    rows: Record = {}
    for number, state in enumerate(("caches empty", "caches warm")):
        row = {who: medians([pair[number] for pair in both]) for who, both in pairs.items()}
        compiled_cell = row.pop("compiled", None)
        rows[f"{subject.name}, {state}"] = row
        if compiled_cell:
            rows[f"{subject.name} compiled, {state}"] = row | {"reprise": compiled_cell}
    return rows


def memory_rows(subjects: Sequence[Subject], base: Subject, starters: Sequence[Starter]) -> Record:
    """Return the peak's growth over that of `base`, with empty caches, as a share of weights."""
    rows: Record = {subject.name: {} for subject in subjects}
    for starter in starters:
        cells = []
        for subject in (base, *subjects):
            with new_caches() as caches:
                cells.append(starter.once(subject, caches))
        for subject, cell in zip(subjects, cells[1:], strict=True):
            if "problem" not in cell | cells[0]:
                cell["growth"] = (
                    cell["peak_bytes"] - cells[0]["peak_bytes"]
                ) / subject.weight_bytes
            rows[subject.name][starter.contender] = cells[0] | cell
    return rows


def measure(
    cases: Sequence[Case], who: Sequence[str], settings: Settings, timeout: float, smoke: bool
) -> tuple[Record, Record]:
    """Return the rows of times, and those of memory."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        starters = [Starter(each, settings, timeout, folder) for each in who]
        exported, last = [subject_of(case) for case in cases], decoder(folder, smoke)
        times: Record = {}
        for subject in (*exported, last):
            times |= time_subject(subject, starters, 1 if smoke else REPEATS)
        external = [*(with_external_data(subject, folder) for subject in exported), last]
        return times, memory_rows(external, trivial(folder), starters)
