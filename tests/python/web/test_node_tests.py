"""ONNX's own node tests in Chromium, where there is no CPU to fall back on."""

import pytest

from node_tests import Case, all_names
from test_conformance import runs_on_the_device


@pytest.mark.parametrize("name", [name for name in all_names() if Case(name).is_plain])
def test_node(chromium, name):
    if not runs_on_the_device(name):
        pytest.skip("not a case that the CPU provider and the plugin pass")
    case = Case(name)
    case.check(chromium.session(case.path, extra={"reprise": {"poisonScratch": 1}}))
