"""Embeds each line of a corpus with Ray Data, on one actor for each GPU, into Parquet files.

pip install "ray[data]" huggingface-hub "tokenizers<1"
python with_ray.py corpus.txt embeddings
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import minilm
import onnxruntime_ep_reprise as reprise


class Embedder:
    """Ray starts a new one if its process dies, and hands it the unfinished batches again."""

    def __init__(self) -> None:
        import ray

        reprise.register()
        # Ray hides the other GPUs only from CUDA and its like, so its number is passed on.
        self.gpu = minilm.gpus()[int(ray.get_gpu_ids()[0])]
        self.model = minilm.MiniLM("RepriseExecutionProvider", deviceId=self.gpu)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {"embedding": self.model.embed(batch["text"])}


@contextmanager
def cluster(address: str | None) -> Iterator[int]:
    """Joins a cluster, or else starts one that keeps to this machine. Yields its count of GPUs."""
    if address is None:
        # Despite its name, the first binds Ray to loopback on Linux too. It is read on import.
        os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    import ray

    code = {"py_modules": [minilm.__file__]}
    if address is not None:
        with ray.init(address, runtime_env=code):
            yield int(ray.cluster_resources().get("GPU", 0))
        return
    gpus = len(minilm.gpus())
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, HOME=home):
        # Without this file Ray asks the clouds' metadata servers, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        with ray.init("local", num_gpus=gpus, include_dashboard=False, runtime_env=code):
            yield gpus


def embed(corpus: Path, output: Path, gpus: int, batch_size: int) -> None:
    import ray

    lines = ray.data.read_text(str(corpus)).repartition(target_num_rows_per_block=batch_size)
    actors = ray.data.ActorPoolStrategy(size=gpus)
    # Actors that held a core each could leave none to read the corpus, and Ray would wait for ever.
    vectors = lines.map_batches(
        Embedder, batch_size=batch_size, num_gpus=1, num_cpus=0, compute=actors
    )
    vectors.write_parquet(str(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a UTF-8 file, or a folder of them")
    parser.add_argument("output", type=Path, help="a new or empty folder")
    parser.add_argument("--address", help="of a cluster whose machines all see both paths")
    parser.add_argument("--batch-size", type=int, default=256)
    given = parser.parse_args()
    if not given.corpus.exists():
        parser.error(f"{given.corpus} does not exist")
    if given.output.is_file() or any(given.output.glob("*")):
        parser.error(f"{given.output} is not an empty folder")
    if given.batch_size < 1:
        parser.error("--batch-size is at least 1")
    with cluster(given.address) as gpus:
        if gpus == 0:
            parser.error("Ray has no GPU; `reprise devices` lists this machine's")
        embed(given.corpus.resolve(), given.output.resolve(), gpus, given.batch_size)


if __name__ == "__main__":
    main()
