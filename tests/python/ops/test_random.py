"""Random operators: their distributions, and that every run and node draws afresh.

A seed makes each statistic the same in every run of the suite. Its bound is five standard errors.
"""

import numpy as np
import pytest

from graphs import F16, F32, Graph, bools, exactly, normal, uniform
from harness import ORT_ERRORS, counting, open_session

COUNT = 40_000
ERROR = 5 / COUNT**0.5


def runs(graph, count=1, **options):
    session = open_session(graph, poisonScratch=1, **options)
    feed = graph.feed()
    return [session.run(None, feed) for _ in range(count)]


def assert_distribution(samples, points, probabilities):
    below = (samples.reshape(-1, 1) < points).mean(axis=0)
    np.testing.assert_allclose(below, probabilities, atol=ERROR / 2)


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < ERROR


def test_uniform():
    text = "y = RandomUniform<shape = [200, 200], low = -1.0, high = 3.0, seed = 1.0>()"
    [y], [again] = runs(Graph(text), 2)
    assert (y.dtype, y.shape) == (F32, (200, 200))
    assert -1 <= y.min() < y.max() <= 3
    assert_distribution(y, np.linspace(-1, 3, 21), np.linspace(0, 1, 21))
    assert_unrelated(y, again)
    assert_unrelated(y, np.roll(y, 1))


@pytest.mark.parametrize("dtype", [F32, F16])
def test_normal(dtype):
    text = "y = RandomNormalLike<mean = 1.0, scale = 2.0, seed = 2.0>(x)"
    [[y]] = runs(Graph(text, x=normal(COUNT, dtype=dtype)))
    assert y.dtype == dtype
    assert_distribution(y, [-3, -1, 1, 3, 5], [0.02275, 0.15866, 0.5, 0.84134, 0.97725])


def test_bernoulli():
    chances = np.tile([0, 0.2, 1], (COUNT, 1))
    [[y]] = runs(Graph("y = Bernoulli<dtype = 9, seed = 3.0>(p)", p=exactly(chances)))
    assert y.mean(axis=0).tolist() == [0, pytest.approx(0.2, abs=ERROR / 2), 1]


def test_multinomial():
    scores = exactly([np.log([1, 2, 5]) + 1000, [0, -np.inf, 0]])
    [[y]] = runs(Graph(f"y = Multinomial<sample_size = {COUNT}, seed = 4.0>(x)", x=scores))
    assert y.dtype == np.int32
    assert_distribution(y[0], [1, 2, 3], [1 / 8, 3 / 8, 1])
    assert_distribution(y[1], [1], [0.5])
    assert set(y[1]) == {0, 2}


def test_dropout_follows_its_inputs():
    text = "y, mask = Dropout<seed = 5>(x, ratio, training)"
    graph = Graph(text, x=normal(COUNT), ratio=uniform(0, 1), training=bools())
    session = open_session(graph)
    for ratio, training in [(0.3, True), (0.3, False), (0, True), (0.75, True)]:
        feed = graph.feed() | {"ratio": np.array(ratio, F32), "training": np.array(training)}
        y, mask = session.run(None, feed)
        dropped = ratio * training
        assert 1 - mask.mean() == pytest.approx(dropped, abs=ERROR / 2 if dropped else 0)
        np.testing.assert_allclose(y, feed["x"] * mask / (1 - dropped), rtol=1e-5)


def test_dropout_rejects_a_ratio_of_one():
    graph = Graph("y = Dropout(x, ratio, training)", x=normal("n"), ratio=F32(1), training=True)
    with pytest.raises(ORT_ERRORS, match="ratio"):
        open_session(graph).run(None, graph.feed(n=3))


def test_a_seed_repeats_the_series_in_a_new_session():
    graph = Graph("y = RandomNormal<shape = [9], seed = 6.0>()")
    series = runs(graph, 3)
    np.testing.assert_array_equal(runs(graph, 3, fusion=0), series)
    assert len(np.unique(series)) == 27


def test_without_a_seed_nodes_runs_and_sessions_all_differ():
    graph = Graph("a = RandomUniformLike(x) b = RandomUniformLike(x)", x=normal(9))
    tensors = np.reshape([runs(graph, 2), runs(graph, 2)], (8, 9))
    assert len(np.unique(tensors, axis=0)) == 8


def test_a_replay_draws_new_numbers():
    session = open_session(Graph("y = RandomUniform<shape = [9]>()"), enableGraphCapture=1)
    for _ in range(4):
        session.run(None, {})
    with counting() as growth:
        first, second = session.run(None, {}), session.run(None, {})
    assert (growth["replays"], growth["captures"], growth["shader_compilations"]) == (2, 0, 0)
    assert not np.array_equal(first, second)


def test_a_random_number_may_decide_a_size():
    text = """r = RandomUniform<shape = [1], low = 1.0, high = 9.0, seed = 7.0>()
              size = Cast<to = 7>(r) y = ConstantOfShape(size)"""
    results = runs(Graph(text, outputs="r y"), 8)
    assert all(y.shape == (int(r[0]),) for r, y in results)
    assert len({y.shape for _, y in results}) > 1
