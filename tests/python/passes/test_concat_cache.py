"""Decomposed attention whose past is joined to the new keys and values with Concat."""

import numpy as np
import pytest

from graphs import F16, F32, Graph, normal
from harness import Session, assert_close, bind, check_dynamic, counting, run_bound, to_device

LAYER = """keys{n} = Concat<axis = 2>(old_key{n}, key)
           values{n} = Concat<axis = 2>(old_v{n}, v)
           turned{n} = Transpose<perm = [0, 1, 3, 2]>(keys{n})
           scores{n} = MatMul(q, turned{n})
           weights{n} = Softmax(scores{n})
           y{n} = MatMul(weights{n}, values{n})
        """


def layers(count=1, head=8, dtype=F32, presents=True):
    """Layer n has a past of the length `pastn`."""

    def heads(length):
        return normal("batch", 3, length, head, std=0.5, dtype=dtype)

    names = ["y", "keys", "values"] if presents else ["y"]
    return Graph(
        "q = Neg(v) key = Tanh(v) " + "".join(LAYER.format(n=n) for n in range(count)),
        outputs=" ".join(f"{name}{n}" for n in range(count) for name in names),
        v=heads("new"),
        **{f"old_{name}{n}": heads(f"past{n}") for n in range(count) for name in ("key", "v")},
    )


def steps(*pairs, batch=1):
    return [{"batch": batch, "new": new, "past0": past} for new, past in pairs]


@pytest.mark.parametrize("dtype", [F32, F16])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_token_takes_two_dispatches_with_both_presents(dtype, batch):
    session = check_dynamic(layers(dtype=dtype), steps((1, 700), (1, 1), (1, 65), batch=batch))
    assert [each["kernel"] for each in session.dispatches] == ["attention", "attention_join"]
    session.check(batch=batch, new=9, past0=30)
    session.check(batch=batch, new=1, past0=39)
    assert len(session.programs) == 2


@pytest.mark.parametrize(
    ("head", "options"),
    [
        (7, {}),
        (8, {"limits": "baseline"}),
        (8, {"fusion": 0}),
        (8, {"tuning": "gpu"}),
        (8, {"maxStorageBufferBindingSize": 16384}),
    ],
    ids=str,
)
def test_heads_and_limits_that_change_the_kernels(head, options):
    check_dynamic(layers(head=head), steps((1, 300), (1, 2), (4, 70), (1, 500)), **options)


def test_pasts_that_stop_being_of_one_length():
    pasts = [(70, 70), (71, 71), (72, 71), (3, 90), (80, 80)]
    runs = [{"batch": 1, "new": 1, "past0": a, "past1": b} for a, b in pasts]
    assert len(check_dynamic(layers(2), runs).programs) == 2


def test_without_presents_one_program_splits_the_keys_for_a_token():
    session = check_dynamic(layers(presents=False), steps((1, 700), (1, 2), (9, 30), batch=2))
    assert len(session.programs) == 1
    assert session.dispatches[-1]["kernel"] == "attention_join"


@pytest.mark.parametrize(("outputs", "programs"), [("y", 1), ("y keys values", 2)])
def test_a_mask_and_values_narrower_than_the_keys(outputs, programs):
    graph = Graph(
        """keys = Concat<axis = 2>(old_key, key)
           values = Concat<axis = 2>(old_v, v)
           turned = Transpose<perm = [0, 1, 3, 2]>(keys)
           scores = MatMul(q, turned)
           masked = Add(scores, mask)
           weights = Softmax(masked)
           y = MatMul(weights, values)""",
        outputs=outputs,
        **{name: normal(2, 3, "new", 10, std=0.5) for name in ("q", "key")},
        old_key=normal(2, 3, "past", 10),
        v=normal(2, 3, "new", 7),
        old_v=normal(2, 3, "past", 7),
        mask=normal(2, 1, "new", "total"),
    )
    runs = [
        {"new": new, "past": past, "total": new + past} for new, past in ((1, 700), (1, 2), (9, 30))
    ]
    session = check_dynamic(graph, runs)
    assert len(session.programs) == programs
    assert session.programs[0]["dispatches"][-1]["kernel"] == "attention_join"


def test_presents_on_the_device_are_the_next_pasts():
    session = Session(layers())
    feed = session.model.feed(batch=1, new=1, past0=60)
    pasts = {name: to_device(feed[name]) for name in ("old_key0", "old_v0")}
    for step in range(8):
        binding = bind(session, feed | pasts, dict.fromkeys(["y0", "keys0", "values0"], "webgpu"))
        expected = session.reference.run(feed)
        before = [past.numpy() for past in pasts.values()]
        with counting() as growth:
            assert_close(run_bound(session, binding), expected)
        assert step == 0 or growth["shader_compilations"] == 0
        np.testing.assert_array_equal([past.numpy() for past in pasts.values()], before)
        feed = session.model.feed(batch=1, new=1, past0=1)
        feed |= zip(pasts, expected[1:], strict=True)
        pasts = dict(zip(pasts, binding.get_outputs()[1:], strict=True))


def test_a_sine_that_all_heads_share_is_computed_once():
    graph = Graph(
        "[sine] s = Sin(angle) q = Mul(v, s) key = Neg(q) " + LAYER.format(n=0),
        outputs="y0 keys0 values0",
        angle=normal(1, 1, 1, 8),
        v=normal(1, 3, 1, 8),
        old_key0=normal(1, 3, "past", 8),
        old_v0=normal(1, 3, "past", 8),
    )
    first, *rest = check_dynamic(graph, [{"past": 70}]).dispatches
    assert first["nodes"] == ["sine"]
    assert [each["kernel"] for each in rest] == ["attention", "attention_join"]


def test_the_norm_of_a_new_key_is_not_repeated_for_the_past():
    graph = Graph(
        "q = LayerNormalization(v, gain) [norm] key = LayerNormalization(raw, gain) "
        + LAYER.format(n=0),
        outputs="y0 keys0 values0",
        gain=normal(8),
        **{name: normal(1, 3, 1, 8) for name in ("raw", "v")},
        **{name: normal(1, 3, "past", 8) for name in ("old_key0", "old_v0")},
    )
    first, *rest = check_dynamic(graph, [{"past": 70}]).dispatches
    assert first["nodes"] == ["norm"]
    assert [each["kernel"] for each in rest] == ["attention", "attention_join"]
