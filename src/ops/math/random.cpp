// Random tensors. Each element is a function of its position and of the run, so it fuses like any
// other, and a recording replays with new numbers. They are not the CPU provider's numbers.
#include <bit>
#include <numbers>

#include "ops/table.h"

namespace reprise {
namespace {

/// One word of the `Draw` of each run.
Dim drawn(Context& c, int64_t word) {
  c.graph().info()->symbol_sources.push_back({SymbolSource::kDraw, word});
  return c.symbols().symbol(0, {0, INT32_MAX});
}

/// 64 random bits an element. With a seed, every session makes the same series of tensors.
Tensor random_bits(Context& c, const Shape& shape, std::optional<uint32_t> seed) {
  Graph& graph = c.graph();
  constexpr int64_t kHighWord = int64_t{1} << 32;
  const Dim key = drawn(c, 0) + (seed ? 0 : drawn(c, 1) * kHighWord);
  const auto stream = static_cast<int32_t>(seed.value_or(graph.info()->operators.size()));
  const Tensor counter = reshape(iota(graph, {product(shape)}, 0), shape) +
                         fill(graph, DType::i64, {}, {.integer = stream * kHighWord});
  return apply(ScalarOp::random, counter, sizes(graph, {}, {key}));
}

Tensor random_bits(Context& c, const Shape& shape) {
  const auto seed = std::bit_cast<uint32_t>(static_cast<float>(c.real("seed", 0)));
  return random_bits(c, shape, c.has("seed") ? std::optional(seed) : std::nullopt);
}

/// Uniform between 0 and 1, both left out, from the low or the high word.
Tensor fraction(Tensor bits, bool high = false) {
  const Tensor word = cast(high ? apply(ScalarOp::shift_right, bits, 32) : bits, DType::u32);
  return cast(apply(ScalarOp::shift_right, word, 8) | 1, DType::f32) * 0x1p-24;
}

Tensor uniform(Context& c, Tensor bits) {
  const double low = c.real("low", 0);
  return fraction(bits) * (c.real("high", 1) - low) + low;
}

/// Box and Muller's transform.
Tensor normal(Context& c, Tensor bits) {
  const Tensor radius = sqrt(-2 * log(fraction(bits)));
  const Tensor angle = fraction(bits, true) * (2 * std::numbers::pi);
  return radius * apply(ScalarOp::cos, {angle}) * c.real("scale", 1) + c.real("mean", 0);
}

Tensor bernoulli(Context& c, Tensor bits) { return less(fraction(bits), widen(c[0])); }

/// The shape and the default type are those of the input, if there is one.
Lowering sampling(Tensor (*distribution)(Context&, Tensor)) {
  return [distribution](Context& c) {
    const DType type = c.has("dtype") ? c.type("dtype") : c.has(0) ? c[0]->type : DType::f32;
    const Shape shape = c.has(0) ? c[0]->shape : shape_of(c.integers("shape"));
    return cast(distribution(c, random_bits(c, shape)), type);
  };
}

/// The class whose score is largest after Gumbel noise is a sample of the scores' softmax.
Tensor multinomial(Context& c) {
  const DType type = c.has("dtype") ? c.type("dtype") : DType::i32;
  require_rank(c[0], 2, 2);
  const Dim batch = c[0]->dim(0);
  const Dim classes = c[0]->dim(1);
  const Dim samples = c.integer("sample_size", 1);
  const Tensor noise = log(-log(fraction(random_bits(c, {batch, samples, classes}))));
  const Tensor scores = reshape(softmax(widen(c[0]), true), {batch, 1, classes}) - noise;
  return cast(reshape(reduce(Reduction::arg_max, scores, {2}), {batch, samples}), type);
}

Outputs dropout(Context& c) {
  const Tensor x = c[0];
  if (!c.has(2) || is_filled_with(c[2], 0)) {
    const DType mask = c.version() < 10 ? x->type : DType::boolean;
    return {x, fill(c.graph(), mask, x->shape, make_integer(mask, 1))};
  }
  const Tensor given = c.has(1) ? widen(reshape(c[1], {})) : literal(widen(x), 0.5);
  const double known = given->is(Primitive::fill) ? given->fill_value().real : 0;
  require(known >= 0 && known < 1, "the ratio ", known, " is not from 0 up to 1");
  const Tensor ratio = where(reshape(c[2], {}), given, 0);
  const auto seed = static_cast<uint32_t>(c.integer("seed", 0));
  const Tensor bits = random_bits(c, x->shape, c.has("seed") ? std::optional(seed) : std::nullopt);
  const Tensor kept = less(ratio, fraction(bits));
  return {cast(where(kept, widen(x) / (1 - ratio), 0), x->type), kept};
}

}  // namespace

void add_random_operators(OperatorTable& table) {
  table.add("RandomUniform", 1, sampling(uniform)).reads("dtype high low seed shape");
  table.add("RandomUniformLike", 1, sampling(uniform)).reads("dtype high low seed");
  table.add("RandomNormal", 1, sampling(normal)).reads("dtype mean scale seed shape");
  table.add("RandomNormalLike", 1, sampling(normal)).reads("dtype mean scale seed");
  table.add("Bernoulli", 15, sampling(bernoulli)).reads("dtype seed");
  table.add("Multinomial", 7, multinomial).reads("dtype sample_size seed");
  table.add("Dropout", 7, dropout).reads("seed").ignores("ratio");
}

}  // namespace reprise
