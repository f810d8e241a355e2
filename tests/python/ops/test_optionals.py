"""Inputs of an optional type."""

import numpy as np
import onnx.parser
import pytest

from compiled import compile_model
from harness import ORT_ERRORS, Reference, Session, assert_close, open_session

X = np.arange(8, dtype=np.float32).reshape(2, 4)
EXTRA = np.float32([1, -2, 3, -4])
FEEDS = [{"x": X, "extra": EXTRA}, {"x": X}, {"x": X, "extra": None}, {"x": X, "extra": 2 * EXTRA}]
BRANCH = """given = OptionalHasElement(extra)
    z = If(given) <then_branch = a () => (float[n, 4] t) {
                     e = OptionalGetElement(extra) t = Add(x, e) },
                   else_branch = b () => (float[n, 4] m) { m = Neg(x) }>
    y = Tanh(z)"""


def model(text):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 18]>
            test (float[n, 4] x, optional(float[4]) extra) => (float[n, 4] y) {{ {text} }}"""
    )


def test_a_branch_on_an_input_that_may_be_left_out():
    session = Session(model(BRANCH))
    for feed in FEEDS:
        session.check(feed)
    assert len(session.programs) == 2


def test_a_compiled_model_leaves_it_to_the_cpu(tmp_path):
    path = compile_model(model(BRANCH), tmp_path / "compiled.onnx", allow_cpu=True)
    session = open_session(path, allow_cpu=True)
    for feed in FEEDS:
        assert_close(session.run(None, feed), Reference(model(BRANCH)).run(feed))


def test_reading_one_that_is_left_out_fails_that_run():
    session = Session(model("e = OptionalGetElement(extra) y = Add(x, e)"))
    with pytest.raises(ORT_ERRORS, match="the optional input was left out"):
        session.run({"x": X})
    session.check(FEEDS[0])


def test_one_that_is_also_an_output_stays_on_the_cpu():
    passing = model(BRANCH)
    passing.graph.output.append(passing.graph.input[1])
    y, extra = Session(passing, allow_cpu=True).run({"x": X, "extra": None})
    assert extra is None
    assert_close([y], [np.tanh(-X)])
