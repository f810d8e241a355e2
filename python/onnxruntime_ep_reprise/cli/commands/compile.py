"""Save a model with its compiled programs, as an EPContext model that starts sooner."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from ... import get_ep_name, stats
from ..._interrupt import scratch_folder
from .. import arguments as types
from .. import inputs, model, model_files, output_files
from ..report import Report, UsageError
from ..tensors import Tensor

EXAMPLE = "reprise compile bert.onnx --dim batch=1 --dim length=128 --output bert_ctx.onnx"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model.add_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument(
        "--output",
        type=types.path,
        metavar="FILE.onnx",
        help="the compiled model (default: NAME_ctx.onnx, beside NAME.onnx)",
    )
    parser.add_argument(
        "--embed", action="store_true", help="write one file, which holds less than 2 GiB"
    )


def run(arguments: argparse.Namespace) -> Report:
    source: Path = arguments.model
    output: Path = arguments.output or source.with_name(f"{source.stem}_ctx.onnx")
    output_files.check_destination(output, ".onnx", inputs.sources(arguments))
    session = model.DeviceSession(arguments)
    if not session.uses_provider():
        raise UsageError("no node runs on the device; `reprise explain` says why")
    report = session.describe()
    feeds, problem = _rehearse(session, arguments)
    del session

    with scratch_folder(output.parent) as folder:
        draft = Path(folder, output.name)
        _write(arguments, draft, bool(report.data["cpu_nodes"]))
        is_ready = feeds is not None and _needs_no_compiling(arguments, draft, feeds)
        files = _move(draft, output, inputs.sources(arguments))

    sizes = {str(file): file.stat().st_size for file in files}
    report.data |= {"output": str(output), "files": sizes, "ready": is_ready}
    report.lines += [f"saved    {file} ({size / 2**20:.1f} MiB)" for file, size in sizes.items()]
    if feeds is None:
        report.lines.append(f"programs for guessed sizes only. Give --dim or --input: {problem}")
        return report
    report.lines.append(
        "programs serve these inputs, and other sizes as far as their guards allow"
        if is_ready
        else "programs do not serve these inputs, so the first run compiles. Saving them needs "
        "the program cache, and a home folder or REPRISE_MODEL_KEY"
    )
    report.add(inputs.describe(feeds))
    return report


def _rehearse(
    session: model.Session, arguments: argparse.Namespace
) -> tuple[dict[str, Tensor] | None, str]:
    """A run puts its Programs in the program cache, from which the compiled model takes them."""
    try:
        feeds = inputs.prepare(session.inputs, arguments)
        if fixed := [
            each.name for each in session.inputs if each.has_default and each.name in feeds
        ]:
            raise UsageError(f"a compiled model keeps the default of {fixed[0]}, so leave it out")
        session.timed_run(feeds)
    except UsageError as error:
        if arguments.input or arguments.dim or arguments.shape:
            raise
        return None, str(error)
    return feeds, ""


def _write(arguments: argparse.Namespace, path: Path, has_cpu_nodes: bool) -> None:
    config = {
        "ep.context_enable": "1",
        "ep.context_file_path": str(path),
        "ep.context_embed_mode": str(int(arguments.embed)),
    }
    if has_cpu_nodes and not arguments.embed and model_files.data_files(arguments.model):
        config["ep.context_model_external_initializers_file_name"] = f"{path.stem}_cpu.bin"
    try:
        model.Session(arguments, get_ep_name(), model.provider_options(arguments), config)
    except UsageError as error:
        # ONNX Runtime's writer leaves out a weight that only a body reads.
        if "is not output of any previous nodes" not in str(error):
            raise
        raise UsageError(
            "ONNX Runtime cannot save this model: an If, Loop or Scan that runs on the CPU reads a "
            "weight from outside its body. Move the weight into the body"
        ) from error


def _needs_no_compiling(
    arguments: argparse.Namespace, path: Path, feeds: Mapping[str, Tensor]
) -> bool:
    """Runs the compiled model, which also shows that it is whole."""
    before = stats()["programs_compiled"]
    options = model.provider_options(arguments) | {"programCache": "0"}
    model.Session(types.changed(arguments, model=path), get_ep_name(), options, {}).timed_run(feeds)
    return stats()["programs_compiled"] == before


def _move(draft: Path, output: Path, sources: list[Path]) -> list[Path]:
    """The model goes last, so that it never names a file which is not there yet."""
    data = sorted(file for file in draft.parent.iterdir() if file != draft)
    for file in data:
        output_files.check_destination(output.with_name(file.name), ".bin", sources)
    moved = [file.replace(output.with_name(file.name)) for file in data]
    return [draft.replace(output), *moved]
