"""The page of `./dev demo --web`, as a user meets it."""

import os
import re
import subprocess
import sys

import pytest

import browser

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    command = [sys.executable, "-m", "tools.web_demo"]
    env = os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("demo"))}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1\S+", server.stdout.readline())[0]
        finally:
            server.terminate()


def test_it_finds_a_sentence_by_its_meaning(address):
    with browser.chromium(webgpu=True) as page:
        page.goto(address)
        page.get_by_text("Searched 8 sentences").wait_for()
        assert "hold the power button" in page.locator("#results li").first.inner_text()
        page.fill("#text", "A <b>kitten</b> sleeps on the sofa.\n\nThe rate of interest has risen.")
        page.fill("#query", "pets")
        page.get_by_text("Searched 2 sentences").wait_for()
        assert "<b>kitten</b>" in page.locator("#results li").first.inner_text()
        assert re.match(r"\d sentences? in [\d.]+ ms$", page.locator("#runs li").first.inner_text())


def test_it_says_when_the_browser_has_no_gpu(address):
    with browser.chromium() as page:
        page.goto(address)
        assert "Reprise needs WebGPU" in page.locator("#status.failed").inner_text()
