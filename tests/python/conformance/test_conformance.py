"""ONNX's own node tests, with its tolerances.

A case is *plain* if its inputs and outputs are all tensors of `node_tests.PLAIN_TYPES`. A plain
case that ORT's CPU provider passes must pass without the CPU, and any other that it passes must
pass with fallback allowed. A case that it fails must still pass on the device.
conformance_exceptions.toml gives the reason for each case that does not.
"""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

import onnx
import pytest

from harness import ORT_ERRORS, open_session
from node_tests import Case, all_names, passes_on_the_cpu

LISTS = tomllib.loads(
    Path(__file__).with_name("conformance_exceptions.toml").read_text(encoding="utf-8")
)
NEED_THE_CPU, DIFFER, DECLINED = (
    {name for group in LISTS[kind] for name in group["cases"]}
    for kind in ("needs_the_cpu", "differs", "declined")
)


# What ORT says of a node that the device left to it.
WITHOUT_A_PROVIDER = (
    "explicitly disabled|is not a registered function|Provider type for .* is not set"
)


def open_case(model, **options):
    return open_session(model, log_severity=4, poisonScratch=1, **options)


def runs_on_the_device(name):
    return passes_on_the_cpu(name) and Case(name).is_plain and name not in NEED_THE_CPU


def check_what_the_cpu_fails(name):
    case = Case(name)
    if any(fnmatchcase(name, pattern) for pattern in DECLINED):
        with pytest.raises(ORT_ERRORS, match=WITHOUT_A_PROVIDER):
            open_case(case.path)
        pytest.skip("the CPU provider fails this case, and the device declines it")
    session = open_case(case.path)
    if name not in DIFFER:
        case.check(session)
        return
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        case.check(session)


@pytest.mark.parametrize("name", all_names())
def test_node(name):
    if not passes_on_the_cpu(name):
        check_what_the_cpu_fails(name)
        return
    case = Case(name)
    if name in NEED_THE_CPU:
        with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
            open_case(case.path)
    case.check(open_case(case.path, allow_cpu=not runs_on_the_device(name)))


def test_enough_cases_are_held_to_the_device():
    assert sum(map(runs_on_the_device, all_names())) >= 1260


def test_exceptions_name_cases_and_give_reasons():
    assert all(passes_on_the_cpu(name) and Case(name).is_plain for name in NEED_THE_CPU)
    assert not any(map(passes_on_the_cpu, DIFFER))
    assert all(any(fnmatchcase(name, pattern) for name in all_names()) for pattern in DECLINED)
    assert all(group["reason"] for groups in LISTS.values() for group in groups)


def with_unknown_sizes(path):
    model = onnx.load(path)
    del model.graph.value_info[:]
    for value in [*model.graph.input, *model.graph.output]:
        # ORT refuses a Resize whose list of sizes has an unknown length.
        for axis in [] if value.name == "sizes" else value.type.tensor_type.shape.dim:
            axis.Clear()
    return model


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in all_names() if "_expanded" not in name])
def test_node_with_unknown_sizes_at_baseline_limits(name):
    if not runs_on_the_device(name):
        pytest.skip("not a plain case that both providers pass")
    case = Case(name)
    case.check(open_case(with_unknown_sizes(case.path), limits="baseline"))
