"""The device is shared by sessions and safe across threads."""

from functools import partial

import numpy as np
import pytest

from graphs import Graph, mlp, normal
from harness import Session, in_threads, to_device

pytestmark = pytest.mark.oldest_ort


def run_many(session, rng):
    for _ in range(50):
        session.check(session.model.feed(rng, rows=rng.choice([1, 5, 5, 64])))


def test_four_threads_on_one_session():
    in_threads(*[partial(run_many, Session(mlp()))] * 4)


def test_four_threads_on_four_sessions():
    in_threads(*[partial(run_many, Session(mlp(inner=inner))) for inner in (8, 24, 24, 40)])


def test_four_threads_on_a_session_with_a_cpu_node():
    session = Session(mlp(), allow_cpu=True, forceCpuNodeNames="relu")
    in_threads(*[partial(run_many, session)] * 4)


def test_four_threads_compile_the_same_new_shader():
    def load_and_run(rng):
        session = Session(Graph("s = Sin(x) y = Erf(s)", x=normal(3, 211)))
        session.check(session.model.feed(rng))

    in_threads(*[load_and_run] * 4)


def test_four_threads_copy_device_tensors():
    def copy_many(rng):
        for _ in range(100):
            array = rng.integers(0, 2**62, rng.integers(1, 5000))
            np.testing.assert_array_equal(to_device(array).numpy(), array)

    in_threads(*[copy_many] * 4)
