"""Serves a page on loopback that searches one's own text by meaning, with the npm package."""

import argparse
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from huggingface_hub import hf_hub_download

from . import node, web

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def _lay_out(site: Path) -> None:
    for name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json"):
        try:
            shutil.copy(hf_hub_download(REPOSITORY, name), site / Path(name).name)
        except OSError as error:
            sys.exit(f"The demo needs {REPOSITORY} from the Hugging Face hub: {error}")
    for file in (web.ENGINE, *(web.PACKAGE / "demo" / n for n in ("index.html", "style.css"))):
        shutil.copy(file, site)
    node.npm(web.PACKAGE, "run", "--silent", "demo", "--", f"--outdir={site}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo --web", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="by default, any that is free")
    port = parser.parse_args().port
    with tempfile.TemporaryDirectory() as site:
        try:
            server = ThreadingHTTPServer(
                ("127.0.0.1", port), partial(_QuietHandler, directory=site)
            )
        except (OSError, OverflowError) as error:
            sys.exit(f"The demo cannot use port {port}: {error}")
        _lay_out(Path(site))
        address = f"http://127.0.0.1:{server.server_port}/"
        print(f"Open {address} in a browser that has WebGPU. Ctrl+C stops.", flush=True)
        with server, suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
