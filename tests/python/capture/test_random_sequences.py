"""Seeded random sequences of run, rebind, resize, release and destroy."""

import numpy as np
import pytest

from graphs import Graph, mlp, normal, weights
from harness import Session, assert_close, bind, device_zeros, run_bound, run_options, to_device

ACTIONS = {"run": 5, "run_binding": 5, "rebind": 2, "resize": 2, "release": 2, "destroy": 1}


def normalised():
    return Graph(
        "h = MatMul(x, w) n = LayerNormalization(h, gain) y = Add(n, x)",
        x=normal("rows", 16),
        w=weights(16, 16, fan_in=16),
        gain=weights(16, fan_in=1),
    )


class User:
    """One session, and what its caller holds. Each action is a method."""

    def __init__(self, rng):
        self.rng = rng
        self.rows = 4
        self.retired = []
        self.y = self.expected = None
        self.destroy()

    def feed(self):
        return self.session.model.feed(self.rng, rows=self.rows)

    def graph_id(self):
        return int(self.rng.integers(-1, 3))

    def run(self):
        self.session.check(self.feed(), self.graph_id())

    def run_binding(self):
        feed = self.feed()
        self.x.update_inplace(feed["x"])
        self.expected = self.session.reference.run(feed)
        # Half of the results are read only when later work has been queued behind them.
        if self.rng.integers(2):
            assert_close(run_bound(self.session, self.binding, self.graph_id()), self.expected)
        else:
            self.session.ort.run_with_iobinding(self.binding, run_options(self.graph_id()))

    def rebind(self):
        if self.expected is not None:
            self.retired.append((self.y, self.expected))
        if len(self.retired) > 3:
            self.check_oldest()
        self.x, self.y = to_device(self.feed()["x"]), device_zeros(self.rows, 16)
        self.expected = None
        self.binding = bind(self.session, {"x": self.x}, {"y": self.y})

    def resize(self):
        self.rows = int(self.rng.choice([0, 1, 4, 33, 200]))
        self.rebind()

    def release(self):
        self.session.ort.release_captured_graph(self.graph_id())

    def destroy(self):
        model = (mlp, normalised)[self.rng.integers(2)]()
        self.session = Session(model, enableGraphCapture=self.rng.integers(2))
        self.rebind()

    def check_oldest(self):
        tensor, expected = self.retired.pop(0)
        assert_close([tensor.numpy()], expected)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 20))]
)
def test_random_sequence(seed, alive):
    rng = np.random.default_rng(seed)
    users = [User(rng) for _ in range(3)]
    weighted = [action for action, weight in ACTIONS.items() for _ in range(weight)]
    for _ in range(300):
        getattr(users[rng.integers(3)], rng.choice(weighted))()
    while users:
        users[-1].rebind()
        while users[-1].retired:
            users[-1].check_oldest()
        users.pop()
    assert alive() == []
