"""The npm package in Debian's Chromium and in Node.js, with sessions that look like ORT's."""

import itertools
import json
import mimetypes
import subprocess
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

import browser
from tools import node, web

SCRIPTS = Path(__file__).with_name("web")
# The names of onnxruntime-common.
TYPES = {
    name: getattr(TensorProto, name.upper().replace("FLOAT32", "FLOAT"))
    for name in ["float32", "float16", "bool"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
}
NAMES = {code: name for name, code in TYPES.items()}
NATIVE_OPTIONS = {"backend", "deviceId", "explainFile"}


class WebError(RuntimeError):
    pass


class Server(ThreadingHTTPServer):
    """Serves folders by a prefix, and `blobs` by their path. PUT adds a blob."""

    daemon_threads = True

    def __init__(self, **folders):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folders, self.blobs, self.numbers = folders, {}, itertools.count()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def offer(self, data):
        path = f"/blob{next(self.numbers)}"
        self.blobs[path] = data
        return self.url + path

    def take(self, url):
        return self.blobs.pop(urlsplit(url).path)

    def find(self, path):
        _, prefix, *rest = path.split("/")
        if path in self.blobs or prefix not in self.folders:
            return self.blobs.get(path)
        file = Path(self.folders[prefix], *rest)
        return file if file.is_file() else None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status, data=b"", kind=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Content-Type", kind or "application/octet-stream")
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if path == "/":
            return self.answer(200, b"<!doctype html><title>Test</title>", "text/html")
        found = self.server.find(path)
        if found is None:
            return self.answer(404)
        data = found.read_bytes() if isinstance(found, Path) else found
        return self.answer(200, data, mimetypes.guess_type(path)[0])

    def do_PUT(self):
        self.server.blobs[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200)

    def log_message(self, *_):
        pass


@cache
def server():
    return Server(dist=web.ENGINE.parent, scripts=SCRIPTS)


class Answered(ort.InferenceSession):
    def run(self, names, feed, *rest):
        super().run(names, feed, *rest)
        return self.web_session.run(names, feed)


class Host:
    """Calls the functions of a script in web/, each with the package as its first argument."""

    def __init__(self):
        self.lock = threading.RLock()
        self.dead = []  # The sessions to release with the next that opens.

    def call(self, script, function, *arguments):
        with self.lock:
            reply = self.ask(script, function, list(arguments))
        if "error" in reply:
            raise WebError(reply["error"])
        return reply.get("value")

    def session(self, model, **options):
        return WebSession(self, model, options)

    def answer_for(self, native, model, options):
        """Make an ORT session return this host's results. It still runs, and explains itself."""
        values = [*native.get_inputs(), *native.get_outputs()]
        if any("bfloat16" in value.type for value in values):
            return  # No Tensor holds that.
        if b"EPContext" in (model if isinstance(model, bytes) else Path(model).read_bytes()):
            return  # Only the plugin loads a compiled model.
        own = {name: value for name, value in options.items() if name not in NATIVE_OPTIONS}
        native.__class__ = Answered
        native.web_session = self.session(model, extra={"reprise": own})


class Chromium(Host):
    def __init__(self, stack, **settings):
        super().__init__()
        # Playwright belongs to the thread that started it.
        self.thread = stack.enter_context(ThreadPoolExecutor(1))
        opening = browser.chromium(**{"webgpu": True, **settings})
        self.page = self.thread.submit(opening.__enter__).result()
        stack.callback(lambda: self.thread.submit(opening.__exit__, None, None, None).result())
        self.thread.submit(self.page.goto, server().url).result()

    def ask(self, *request):
        code = """async ([script, name, words]) => {
          const {call} = await import("/scripts/call.mjs");
          return call(await import("/dist/ort.min.mjs"), script, name, words);
        }"""
        return self.thread.submit(self.page.evaluate, code, list(request)).result()


class Node(Host):
    """On Dawn, and so on the Vulkan driver that the other tests have."""

    def __init__(self, stack):
        super().__init__()
        command = [node.program("node"), SCRIPTS / "node-host.mjs", web.ENGINE.with_name("node.js")]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )

    def ask(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


@contextmanager
def opened(name, **settings):
    with ExitStack() as stack:
        yield {"chromium": Chromium, "node": Node}[name](stack, **settings)


def sent(array):
    tensor = numpy_helper.from_array(np.asarray(array))
    return {
        "type": NAMES[tensor.data_type],
        "dims": list(tensor.dims),
        "url": server().offer(tensor.raw_data),
    }


def received(tensor):
    data, code = server().take(tensor["url"]), TYPES[tensor["type"]]
    if not data:
        return np.zeros(tensor["dims"], helper.tensor_dtype_to_np_dtype(code))
    return numpy_helper.to_array(TensorProto(dims=tensor["dims"], data_type=code, raw_data=data))


def external_data_of(path):
    model = onnx.load(path, load_external_data=False)
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    names = {entry.value for entry in entries if entry.key == "location"}
    return [{"path": name, "data": server().offer(path.parent / name)} for name in names]


class WebSession:
    def __init__(self, host, model, options):
        """`model` is bytes or a path."""
        if not isinstance(model, bytes):
            model = Path(model)
            options.setdefault("externalData", external_data_of(model))
        self.host, url = host, server().offer(model)
        dead = [host.dead.pop() for _ in range(len(host.dead))]
        try:
            self.id = host.call("sessions", "open", url, options, dead)
        finally:
            server().take(url)
        weakref.finalize(self, host.dead.append, self.id)

    def run(self, names, feed):
        given = {name: None if array is None else sent(array) for name, array in feed.items()}
        try:
            outputs = self.host.call("sessions", "run", self.id, given, names, server().offer(b""))
        finally:
            for tensor in filter(None, given.values()):
                server().take(tensor["url"])
        return [received(tensor) for tensor in outputs]
