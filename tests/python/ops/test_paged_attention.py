"""PagedAttention against its definition in NumPy. The CPU provider lacks it."""

import numpy as np
import pytest

from graphs import F8, F16, F32, I8, I32, U8, Graph, constant, integers, normal, uniform
from harness import ORT_ERRORS, Session, assert_close, bind, run_bound, to_device
from test_group_query_attention import tables

HEADS, SIZE, BLOCKS, BLOCK, PAGES = 4, 32, 12, 16, 5
INPUTS = """q key v old_key old_v offsets past table cosines sines slots sink q_gain key_gain
key_scale v_scale"""


def encoded(steps, dtype):
    if dtype == U8:
        halves = np.clip(np.round(steps), -8, 7) + 8
        return halves[..., ::2] + 16 * halves[..., 1::2]
    if dtype == F8:
        return np.clip(steps, -448, 448)
    return np.clip(np.round(steps), -128, 127) if dtype == I8 else steps


def decoded(stored):
    if stored.dtype == U8:
        return np.stack([stored % 16, stored // 16], -1).reshape(*stored.shape[:-1], -1) - 8.0
    return stored.astype(float)


class Case:
    def __init__(self, packed=False, **settings):
        """Settings are attributes, or inputs if INPUTS has their names."""
        more = {name: settings.pop(name) for name in INPUTS.split() if name in settings}
        self.given = settings.get
        self.latent = "kv_cache_layout" in settings
        self.shared = 1 if self.latent else 2
        self.caches = ["key"] if self.latent else ["key", "v"]
        widths = {"q": HEADS} | dict.fromkeys(self.caches, self.shared)
        widths = {"q": sum(widths.values())} if packed else widths
        tensors = {name: normal("tokens", n * SIZE, dtype=F16) for name, n in widths.items()}
        for name in self.caches:
            shape = (BLOCKS, BLOCK, self.shared, SIZE)
            tensors[f"old_{name}"] = {
                "int8": integers(-99, 99, *shape, dtype=I8),
                "int4": integers(0, 256, *shape[:-1], SIZE // 2, dtype=U8),
                "float8e4m3fn": normal(*shape, dtype=F8, std=30),
                None: normal(*shape, dtype=F16),
            }[self.given(f"{name[0]}_cache_dtype", "int8" if f"{name}_scale" in more else None)]
        for name, shape in {
            "offsets": ["ends"],
            "past": ["rows"],
            "table": ["rows", PAGES],
        }.items():
            tensors[name] = integers(0, 1, *shape, dtype=I32)
        tensors |= more
        settings |= {"num_heads": HEADS, "kv_num_heads": self.shared}
        text = ", ".join(f"{key} = {value!r}".replace("'", '"') for key, value in settings.items())
        inputs = ", ".join(name if name in tensors else '""' for name in INPUTS.split())
        outputs = ", ".join(f"all_{name}" for name in self.caches)
        self.graph = Graph(
            f"y, {outputs} = com.microsoft.PagedAttention<{text}>({inputs})", **tensors
        )

    def feed(self, past, new):
        """Blocks that no query sees are unmapped, and slots that hold no token are NaN."""
        feed = self.graph.feed(tokens=sum(new), rows=len(new), ends=len(new) + 1)
        feed |= {"past": np.array(past, I32), "offsets": np.cumsum([0, *new], dtype=I32)}
        feed["table"][:] = -1
        free, unused = iter(self.graph.rng.permutation(BLOCKS)), np.ones((BLOCKS, BLOCK), bool)
        for row, before, count in zip(feed["table"], past, new, strict=True):
            seen = range(max(before - self.given("local_window_size", 999) + 1, 0), before + count)
            for position in seen if count else ():
                if row[position // BLOCK] < 0:
                    row[position // BLOCK] = next(free)
                unused[row[position // BLOCK], position % BLOCK] = False
        for name in self.caches:
            if feed[f"old_{name}"].dtype in (F16, F8):
                feed[f"old_{name}"][unused] = np.nan
        return feed

    def prepared(self, name, x, position):
        constants = self.graph.constants
        x = x.astype(float)
        if (gain := constants.get(f"{name}_gain")) is not None:
            x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain
        if self.given("do_rotary") and name != "v":
            cos, sin = constants["cosines"][position], constants["sines"][position]
            turned = x[:, self.given("rotary_offset", 0) :][:, : 2 * len(cos)]
            pairs = turned[:, ::2], turned[:, 1::2]
            a, b = pairs if self.given("rotary_interleaved") else np.split(turned, 2, -1)
            a[:], b[:] = a * cos - b * sin, b * cos + a * sin
        return x

    def scale(self, name):
        scale = self.graph.constants.get(f"{name}_scale", np.ones(1, F32))
        return scale.reshape(-1, SIZE) if scale.size > 1 else scale

    def attend(self, q, keys, values):
        keys, values = (np.repeat(x, HEADS // self.shared, 1) for x in (keys, values))
        scores = np.einsum("hd,khd->hk", q, keys) * self.given("scale", SIZE**-0.5)
        if cap := self.given("softcap"):
            scores = np.tanh(scores / cap) * cap
        sinks = self.graph.constants.get("sink", np.full(HEADS, -np.inf)).astype(float)
        shares = np.exp(scores) / (np.exp(scores).sum(1) + np.exp(sinks))[:, None]
        return np.einsum("hk,khd->hd", shares, values)[:, : self.given("v_head_size", SIZE)].ravel()

    def run(self, feed):
        heads = np.concatenate([feed[name] for name in ("q", "key", "v") if name in feed], 1)
        heads = np.split(heads.reshape(len(heads), -1, SIZE), [HEADS, HEADS + self.shared], 1)
        caches = [feed[f"old_{name}"].copy() for name in self.caches]
        y = []
        for row, table in enumerate(feed["table"]):
            tokens = range(*feed["offsets"][row : row + 2])
            positions = feed["past"][row] + np.arange(len(tokens))
            for token, position in zip(tokens, positions, strict=True):
                slot = table[position // BLOCK] * BLOCK + position % BLOCK
                slot = feed["slots"][token] if "slots" in feed else slot
                for name, cache, fresh in zip(self.caches, caches, heads[1:], strict=False):
                    x = self.prepared(name, fresh[token], position).astype(F16)
                    x = encoded(x / self.scale(name), cache.dtype)
                    if slot >= 0:
                        cache[slot // BLOCK, slot % BLOCK] = x
            for token, position in zip(tokens, positions, strict=True):
                last = position if self.given("is_causal", 1) else positions[-1]
                seen = np.arange(
                    max(position - self.given("local_window_size", 999) + 1, 0), last + 1
                )
                held = [
                    decoded(cache[table[seen // BLOCK], seen % BLOCK]) * self.scale(name)
                    for name, cache in zip(self.caches, caches, strict=True)
                ]
                y.append(
                    self.attend(self.prepared("q", heads[0][token], position), held[0], held[-1])
                )
        return [np.array(y), *(each.view(U8) if each.dtype == F8 else each for each in caches)]

    def run_shared(self, session, feed):
        """Return the binding's run, and the caches that it changes."""
        caches = {name: to_device(feed[f"old_{name}"]) for name in self.caches}
        inputs = feed | {f"old_{name}": cache for name, cache in caches.items()}
        outputs = {"y": "cpu"} | {f"all_{name}": cache for name, cache in caches.items()}
        return lambda: run_bound(session, bind(session, inputs, outputs)), caches


def quantized(step, **settings):
    return Case(
        k_quant_type="PER_TENSOR",
        v_quant_type="PER_CHANNEL",
        key_scale=np.array([step], F32),
        v_scale=constant(uniform(step / 2, step * 1.5, 2, 1, SIZE)),
        **settings,
    )


ROTARY = {"do_rotary": 1, **tables(8, F16)}
GAINS = {name: constant(uniform(0.5, 1.5, SIZE, dtype=F16)) for name in ("q_gain", "key_gain")}
CASES = {
    "plain": Case(),
    "Qwen 3": Case(True, **ROTARY, **GAINS),
    "gpt-oss": Case(local_window_size=9, sink=constant(normal(HEADS, dtype=F16)), softcap=3.0),
    "a drafter": Case(is_causal=0, local_window_size=4, rotary_interleaved=1, **ROTARY),
    "latent": Case(kv_cache_layout="LATENT", v_head_size=16, rotary_offset=16, scale=0.2, **ROTARY),
    "int8": quantized(0.02),
    "int4": quantized(0.3, k_cache_dtype="int4", v_cache_dtype="int4"),
}


@pytest.mark.sampled
@pytest.mark.parametrize("name", CASES)
def test_prompts_and_tokens_in_one_batch(name):
    case = CASES[name]
    session = Session(case.graph, reference=case)
    session.check(case.feed(past=[0, 40, 7, 15], new=[19, 1, 0, 3]))
    feed = case.feed(past=[79, 16], new=[1, 1])
    assert_close(case.run_shared(session, feed)[0](), case.run(feed))


def test_a_cache_in_fp8():
    case = quantized(0.02, k_cache_dtype="float8e4m3fn", v_cache_dtype="float8e4m3fn")
    feed = case.feed(past=[0, 40, 7, 15], new=[19, 1, 0, 3])
    session = Session(case.graph, reference=case, on_web=False)
    assert_close(case.run_shared(session, feed)[0](), case.run(feed))


def test_a_cache_that_is_not_of_its_named_type_is_refused():
    case = quantized(0.02, k_cache_dtype="float8e4m3fn", v_cache_dtype="float8e4m3fn")
    next(each for each in case.graph.nodes[0].attribute if each.name == "v_cache_dtype").s = b"int8"
    with pytest.raises(ORT_ERRORS, match="PagedAttention"):
        Session(case.graph, reference=case)


def test_slots_say_where_keys_go_and_which_are_skipped():
    case = Case(slots=integers(0, 1, "tokens", dtype=I32))
    feed = case.feed(past=[3], new=[3])
    feed["slots"][:] = feed["table"][0, 0] * BLOCK + np.array([4, 3, 5])
    feed["slots"][2] = -1
    Session(case.graph, reference=case).check(feed)


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("table", (0, 0), BLOCKS),
        ("table", (0, 0), -1),
        ("table", (1, 1), -7),
        ("past", 1, PAGES * BLOCK - 1),
        ("past", 0, -1),
        ("offsets", 0, 1),
        ("offsets", 1, 6),
        ("offsets", 2, 3),
    ],
)
def test_a_bad_table_or_length_leaves_the_cache_as_it_was(name, place, value):
    case = CASES["plain"]
    feed = case.feed(past=[20, 15], new=[1, 3])
    feed[name][place] = value
    run, caches = case.run_shared(Session(case.graph, reference=case), feed)
    with pytest.raises(ORT_ERRORS, match="block_table"):
        run()
    for name, cache in caches.items():
        np.testing.assert_array_equal(cache.numpy(), feed[f"old_{name}"])
