"""Chooses each row's next token where the logits are, with a small ONNX model of its own."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
sample ({element}[{axes}] logits, float[batch, 1] draws) => (int64[batch, 1] tokens)
<int64 one = {{1}}, int64 end = {{-1}}, int64[1] last = {{-1}}, int64[1] k = {{{top_k}}},
 int64[2] rest = {{-1, {vocabulary}}}, float temperature = {{{temperature:f}}},
 float top_p = {{{top_p:f}}}, float zero = {{0}}>
{{
    batch = Shape<end = 1>(draws)
    shape = Concat<axis = 0>(batch, rest)
    rows = Reshape(logits, shape)
    latest = Gather<axis = 1>(rows, end)
    wide = Cast<to = 1>(latest)
    best, candidates = TopK(wide, k)
    scaled = Div(best, temperature)
    chances = Softmax(scaled)
    likelier = CumSum<exclusive = 1>(chances, one)
    in_nucleus = Less(likelier, top_p)
    kept = Where(in_nucleus, chances, zero)
    bounds = CumSum(kept, one)
    total = ReduceMax(bounds, last)
    drawn = Mul(draws, total)
    passed = Less(bounds, drawn)
    counted = Cast<to = 7>(passed)
    rank = ReduceSum(counted, last)
    tokens = GatherElements<axis = 1>(candidates, rank)
}}
"""
SMALLEST = 1e-6


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 takes the likeliest token, and a `top_k` of 0 sets no limit."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    seed: int | None = None

    def __post_init__(self) -> None:
        if not (0 <= self.temperature <= 100 and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise ValueError(
                "temperature is from 0 to 100, top-k from 0, and top-p above 0 up to 1"
            )


class Sampler:
    """Runs on the providers of the decoder whose logits it is given."""

    def __init__(self, decoder: ort.InferenceSession, sampling: Sampling) -> None:
        logits = next(each for each in decoder.get_outputs() if each.name == "logits")
        vocabulary = logits.shape[-1]
        greedy = sampling.temperature < SMALLEST
        text = MODEL.format(
            element=logits.type.removeprefix("tensor(").removesuffix(")"),
            axes=", ".join([*("rows", "tokens")[: len(logits.shape) - 1], str(vocabulary)]),
            vocabulary=vocabulary,
            top_k=1 if greedy else min(sampling.top_k or vocabulary, vocabulary),
            temperature=1 if greedy else sampling.temperature,
            top_p=max(sampling.top_p, SMALLEST),
        )
        model = onnx.parser.parse_model(text).SerializeToString()
        providers = decoder.get_providers()
        self.session = ort.InferenceSession(model, providers=providers, enable_fallback=False)
        self.random = np.random.default_rng(sampling.seed)

    def __call__(self, logits: ort.OrtValue, batch: int) -> NDArray[np.int64]:
        """Return a token for each row. Only those leave the device."""
        draws = self.random.random((batch, 1), np.float32)
        (tokens,) = self.session.run(None, {"logits": logits, "draws": draws})
        return np.ravel(tokens)
