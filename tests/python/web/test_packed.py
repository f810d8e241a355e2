"""The packed tarball in an empty project: with Vite, in a plain page, in Node.js and for tsc."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest

import browser
from graphs import F32, Graph, normal
from projects import install_package, vite
from tools import node, web
from tools.process import run
from web_hosts import SCRIPTS, Server

pytestmark = pytest.mark.full

NAME = "onnxruntime-web-reprise"
PROGRAM = (SCRIPTS / "program.mjs").read_text()
EXPECTED = "8,16,24"


def pinned(package_json, name):
    listed = json.loads(package_json.read_text())
    return f"{name}@{(listed.get('devDependencies') or listed['dependencies'])[name]}"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"private": true, "type": "module"}')
    own = web.PACKAGE / "package.json"
    others = [pinned(own, name) for name in ("onnxruntime-common", "typescript", "webgpu")]
    install_package(folder, *others, pinned(SCRIPTS / "app" / "package.json", "vite"))
    (folder / "public").mkdir()
    model = Graph("y = Mul(x, two)", x=normal("n"), two=np.array(2, F32)).proto()
    for place in (folder, folder / "public"):
        onnx.save(model, place / "model.onnx")
    write_page(folder / "index.html", f"{NAME}/webgpu")
    return folder


def write_page(path, source):
    program = PROGRAM.replace(NAME, source) + "document.title = numbers;"
    path.write_text(f'<!doctype html><script type="module">{program}</script>')


def title_at(url):
    with browser.chromium(webgpu=True) as page:
        page.on("pageerror", lambda error: page.evaluate("t => document.title = t", error.message))
        page.goto(url)
        return page.wait_for_function("document.title").json_value()


def served_title(folder, page):
    with Server(site=folder) as server:
        title = title_at(f"{server.url}/site/{page}")
        server.shutdown()
    return title


def test_built_with_vite(project):
    run(*vite(project, "build", "--base", "./"), cwd=project)
    assert served_title(project / "dist", "index.html") == EXPECTED


def test_on_vites_development_server(project):
    command = vite(project, "--host", "127.0.0.1", "--port", "0")
    env = node.environment() | {"NO_COLOR": "1"}
    with subprocess.Popen(command, cwd=project, env=env, stdout=subprocess.PIPE, text=True) as dev:
        try:
            url = next(found[0] for line in dev.stdout if (found := re.search(r"http\S+", line)))
            assert title_at(url) == EXPECTED
        finally:
            dev.terminate()


def test_from_a_plain_module_script(project):
    write_page(project / "plain.html", f"./node_modules/{NAME}/dist/ort.min.mjs")
    assert served_title(project, "plain.html") == EXPECTED


def test_from_a_classic_script(project):
    program = PROGRAM.split("\n", 1)[1] + "document.title = numbers;"
    library = f'<script src="node_modules/{NAME}/dist/ort.min.js"></script>'
    page = f"<!doctype html>{library}<script>(async () => {{{program}}})()</script>"
    (project / "classic.html").write_text(page)
    assert served_title(project, "classic.html") == EXPECTED


@pytest.mark.parametrize("entry", ["", "/wasm", "/all", "/jspi"])
def test_in_node_which_then_ends_by_itself(project, entry):
    (project / "main.js").write_text(PROGRAM.replace(NAME, NAME + entry))
    command = [node.program("node"), "main.js"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.strip()) == (0, EXPECTED), done.stderr


def test_its_types(project):
    typed = """const options: ort.InferenceSession.SessionOptions = {enableProfiling: true};
               const bytes: number | undefined = ort.reprise.stats().deviceBytes;
               // @ts-expect-error
               ort.InferenceSession.create(3);"""
    (project / "main.ts").write_text(PROGRAM + typed)
    tsc = project / "node_modules/typescript/bin/tsc"
    flags = ("--strict", "--noEmit", "--module", "nodenext", "--target", "es2022")
    assert run(node.program("node"), tsc, *flags, "main.ts", cwd=project, capture=True) == ""


def test_it_has_the_licences_that_its_notice_names(project):
    package = project / "node_modules" / NAME
    named = set(re.findall(r"[\w-]+\.txt", (package / "NOTICE.txt").read_text()))
    assert named == {path.name for path in (package / "dist/licenses").iterdir()}
