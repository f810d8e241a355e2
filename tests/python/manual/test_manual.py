"""Runs every block of code in the manual, and checks its links and the commands in its prose.

A new page is found by itself. If one of its blocks fails here because it needs a file, a name or a
smaller size, add a row to rules.py.
"""

import re
import sys
from urllib.parse import unquote, urlsplit

import pytest

import pages
import workshop
from onnxruntime_ep_reprise import cli
from rules import RULES
from tools import commands, lint, testing
from tools.process import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's commands")


def rules_for(block):
    return [rule for rule in RULES if re.search(rule.pattern, block.text)]


def is_slow(block):
    return any(rule.full for rule in rules_for(block))


def stripped(text):
    return "\n".join(filter(None, map(str.strip, text.splitlines())))


def check_excerpt(block):
    files = (path for name in ("examples", "src", "tests") for path in (ROOT / name).rglob("*.*"))
    texts = (p.read_text("utf-8", "replace") for p in files if p.is_file() and p.suffix != ".pyc")
    wanted = stripped(block.text)
    assert any(wanted in stripped(text) for text in texts), (
        f"{block.place}: only python and sh blocks are run. Any other must be lines of a file in "
        "examples/, src/ or tests/, or have a rule with `sample` in tests/python/manual/rules.py"
    )


def check(block, shop):
    rules = rules_for(block)
    for rule in rules:
        if rule.sample:
            return rule.sample(shop, block.text)
    if block.language not in ("python", "sh"):
        return check_excerpt(block)

    text, variables = block.text, {}
    for rule in rules:
        if rule.reduced is not None:
            text = re.sub(rule.pattern, rule.reduced, text)
        if rule.given:
            variables |= rule.given(shop) or {}
    parts = [*(rule.before for rule in rules), text, *(rule.after for rule in rules)]
    if block.language == "python":
        session = "" if "import onnxruntime_ep_reprise" in text else workshop.SESSION
        parts = [workshop.NAMES, session, *parts, workshop.CHECKS]
    output = shop.run(block.language, "\n".join(parts), **variables)
    for rule in rules:
        assert rule.prints in output


def groups():
    """A page's blocks run in order and share a folder, but the slow ones have their own."""
    for page in pages.PAGES:
        for slow, marks in ((False, ()), (True, pytest.mark.full)):
            if blocks := [block for block in pages.blocks(page) if is_slow(block) == slow]:
                yield pytest.param(blocks, marks=marks, id=page + "-slow" * slow)


@pytest.mark.sampled
@pytest.mark.parametrize("blocks", list(groups()))
def test_blocks(blocks, tmp_path):
    shop = workshop.Workshop(tmp_path)
    for block in blocks:
        try:
            check(block, shop)
        except AssertionError as error:
            error.add_note(f"The block is at {block.place}. See tests/python/manual/rules.py.")
            raise


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "reprise run model.onnx --fast | cat\ntrue"),
        ("python", "session = ort.InferenceSession('model.onnx')"),
        ("python", "y = session.run(None, inputs)[0] + 1"),
        ("cpp", "table.add(" + "'no such line');"),
    ],
)
def test_a_wrong_block_fails(language, text, tmp_path):
    with pytest.raises(AssertionError):
        check(pages.Block("here", language, text), workshop.Workshop(tmp_path))


def test_every_rule_is_for_some_block():
    used = {rule for page in pages.PAGES for b in pages.blocks(page) for rule in rules_for(b)}
    assert [rule.pattern for rule in RULES if rule not in used] == []


@pytest.mark.parametrize("page", pages.PAGES)
def test_commands_in_prose_exist(page, capsys):
    names = {"test": testing.STAGES, "lint": lint.CHECKS}
    for code in (token.content for token in pages.inline(page) if token.type == "code_inline"):
        if match := re.match(r"reprise ([a-z-]+)", code):
            with pytest.raises(SystemExit):
                cli.main([match[1], "--help"])
            flags = re.compile(r"(?<!\w)--?[a-z][a-z-]*")
            assert {*flags.findall(code)} <= {*flags.findall(capsys.readouterr().out)}, code
        elif match := re.match(r"\./dev ([a-z]+)(?: ([a-z][a-z-]*))?", code):
            assert match[1] in commands.COMMANDS, code
            assert not match[2] or match[1] not in names or match[2] in names[match[1]], code


def links(page):
    """Those inside the project, as a path and an anchor."""
    for token in pages.inline(page):
        if address := token.attrs.get("href") or token.attrs.get("src"):
            parts = urlsplit(address)
            if not parts.scheme:
                path = (ROOT / page).parent / unquote(parts.path) if parts.path else ROOT / page
                yield path.resolve(), unquote(parts.fragment)


@pytest.mark.parametrize("page", pages.PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in pages.anchors(path), f"{path.name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = {path.relative_to(ROOT).as_posix() for path, _ in links("README.md")}
    assert set(pages.PAGES) - listed == {"README.md"}
