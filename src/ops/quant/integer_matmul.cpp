// The kernels multiply signed bytes, so unsigned values and their zero points are moved down by
// 128. Zero points then leave the sum: S(a - p)(b - q) = Sab - p Sb - q Sa + k p q.
#include "ops/quant/integer_matmul.h"

#include "ir/constants.h"
#include "ops/nn/convolution.h"
#include "ops/nn/window.h"
#include "ops/quant/quantization.h"

namespace reprise {
namespace {

constexpr uint8_t kSignBit = 0x80;
/// So many products of two centred bytes add up exactly in f32.
constexpr int64_t kLongestExactSum = (1 << 24) / (255 * 255);

/// As `as_words`, with the bits of `flip` inverted in each byte of `bytes`.
Tensor flipped_words(Tensor bytes, uint8_t flip) {
  const Dim length = bytes->dim(-1);
  const Dim count = ceil_divide(length, 4);
  if (const WeightPtr weight = as_weight(bytes)) {
    if (flip == 0 && length % 4 == 0) {
      // The same bytes, so the device holds them once.
      auto words = std::make_shared<Weight>(*weight);
      words->type = DType::u32;
      words->shape.back() = count.hint();
      return constant(*bytes->graph, words);
    }
    return constant(*bytes->graph, packed_in_words(weight, flip));
  }
  const auto flipped = [&](Tensor x, uint32_t mask) {
    return flip == 0 ? x : apply(ScalarOp::bit_xor, x, mask);
  };
  const auto packed = [&](Tensor x) {
    return x->graph->add({prim::Pack{}, DType::u32, joined(part(x->shape, 0, -1), {count}), {x}});
  };
  if (provably_multiple(length, 4)) return flipped(packed(bytes), flip * 0x01010101U);
  return packed(
      pad_axis(flipped(cast(bytes, DType::u8), flip), bytes->rank() - 1, 0, count * 4 - length));
}

Tensor signed_words(Tensor x) { return flipped_words(x, x->type == DType::u8 ? kSignBit : 0); }

/// The zero point of `signed_words(x)`.
Tensor signed_zero(Tensor x, Tensor zero) {
  const Tensor wide = zero ? cast(zero, DType::i32) : fill(*x->graph, DType::i32, {}, {});
  return x->type == DType::u8 ? wide - kSignBit : wide;
}

/// Words of [batch..., m, k] by words of [batch..., n, k].
Tensor dot_rows(Tensor a, Tensor b) { return gemm(DType::i32, a, move_axis(b, -1, -2)); }

/// The sum of the signed bytes along the last axis, which becomes 1.
Tensor row_sums(Tensor words) {
  if (const WeightPtr weight = as_weight(words))
    return constant(*words->graph, summed_rows(weight));
  return dot_rows(words,
                  fill(*words->graph, DType::u32, {1, words->dim(-1)}, {.integer = 0x01010101}));
}

/// `dot_rows` of the centred values, of which each row of words holds `depth`.
Tensor centred_dot_rows(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero, Dim depth) {
  // The sums come first, so that the product is the latest anchor and takes the epilogue.
  const Tensor a_sums = row_sums(a);
  const Tensor b_sums = move_axis(row_sums(b), -1, -2);
  Tensor result = dot_rows(a, b);
  // Spread over the result first, this term is part of the epilogue and takes no dispatch.
  if (!is_filled_with(a_zero, 0)) result = result - broadcast_to(a_zero, result->shape) * b_sums;
  if (is_filled_with(b_zero, 0)) return result;
  return result - b_zero * (a_sums - a_zero * cast(sizes(*a->graph, {}, {depth}), DType::i32));
}

void support_bytes(Tensor a, Tensor b) {
  support_only(is_byte(a->type) && is_byte(b->type),
               "the device multiplies only quantised values of 8 bits");
}

}  // namespace

Tensor as_words(Tensor bytes) { return flipped_words(bytes, 0); }

Tensor integer_matmul(Tensor a, Tensor a_zero, Tensor b, Tensor b_zero) {
  support_bytes(a, b);
  require(a->graph->symbols().equal(a->dim(-1), b->dim(-2)), "cannot multiply the shapes ",
          hints(a->shape), " and ", hints(b->shape));
  return centred_dot_rows(signed_words(a), signed_zero(a, a_zero),
                          signed_words(move_axis(b, -1, -2)), signed_zero(b, b_zero), b->dim(-2));
}

Tensor integer_convolve(const Context& c, Tensor x, Tensor x_zero, Tensor w, Tensor w_zero) {
  support_bytes(x, w);
  Symbols& symbols = c.symbols();
  require_rank(x, 3);
  require_rank(w, x->rank(), x->rank());
  const Dim filters = w->dim(0);
  const Dim channels = w->dim(1);
  const Dim depth = product(part(w->shape, 1));
  if (w_zero) w_zero = broadcast_to(w_zero, {filters});
  // Too few channels to fill a word: a depthwise convolution, or a network's first.
  if (provably_at_most(channels, 3) && provably_at_most(depth, kLongestExactSum)) {
    const Tensor weights = centred(w, w_zero ? along(w_zero, 0, w->rank()) : w_zero);
    return cast(convolve(c, centred(x, x_zero), weights), DType::i32);
  }

  const Window window = convolution_window(c, x, w);
  const int64_t groups = c.integer("group", 1);
  // The padding stands for zero, so it holds the zero point, which may be known only on the device.
  const Tensor zero = x_zero ? cast(x_zero, x->type) : literal(x, 0);
  const Shape pixel{groups, channels};
  const Shape grid = joined({x->dim(0)}, part(x->shape, 2));
  const Dim words = groups * ceil_divide(channels, 4);
  const Tensor blank = reshape(signed_words(broadcast_to(zero, pixel)), {words});
  const auto toggled = [&](Tensor y) { return apply(ScalarOp::bit_xor, y, blank); };
  Tensor pixels =
      reshape(signed_words(reshape(channels_last(x), joined(grid, pixel))), joined(grid, {words}));
  if (window.padded(pixels, {}) != pixels) pixels = toggled(window.padded(toggled(pixels), {}));

  const Shape places = joined({x->dim(0)}, window.output);
  const Shape steps = joined(window.kernel, {words / groups});
  const Shape shape{groups, product(places), product(steps)};
  const Index at = axis_variables(symbols, shape);
  const Index place = unflatten(at[1], places);
  const Index step = unflatten(at[2], steps);
  const Index spatial = window.position(part(place, 1), part(step, 0, -1));
  const Tensor left = view(
      pixels, shape, joined(joined({place[0]}, spatial), {at[0] * steps.back() + step.back()}));
  const Tensor right =
      reshape(signed_words(channels_last(w)), {groups, filters / groups, shape[2]});
  if (w_zero) w_zero = reshape(w_zero, {groups, 1, filters / groups});
  const Tensor sums =
      centred_dot_rows(left, signed_zero(x, x_zero), right, signed_zero(w, w_zero), depth);
  return reshape(move_axis(sums, 0, 1), joined(places, {filters}));
}

}  // namespace reprise
