// Quantising and dequantising. Each step rounds as in ORT's CPU provider, so the integers are
// equal.
#include "ops/quant/quantization.h"

#include <numeric>

#include "ir/strides.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// A scale or a zero point, for the whole tensor, along an axis or in blocks, made to broadcast.
Tensor parameter(const Context& c, size_t input) {
  if (!c.has(input)) return {};
  Symbols& symbols = c.symbols();
  const Tensor x = c[0];
  const Tensor given = c[input];
  const int64_t block = c.integer("block_size", 0);
  require(block >= 0 && block <= INT32_MAX, "block_size ", block, " is out of range");
  if (block == 0 && given->rank() <= 1 && symbols.equal(given->count(), 1))
    return reshape(given, {});
  const int axis = resolve_axis(c.integer("axis", 1), x->rank());
  Shape blocks = x->shape;
  if (block > 0) blocks[axis] = ceil_divide(x->dim(axis), block);
  const Shape expected = block > 0 ? blocks : Shape{x->dim(axis)};
  require(same_shape(symbols, given->shape, expected), "input ", input, " must have the shape ",
          hints(expected));
  if (block == 0) return along(given, axis, x->rank());
  Index index = axis_variables(symbols, x->shape);
  index[axis] = index[axis] / block;
  return view(given, x->shape, index);
}

DType output_type(const Context& c, DType otherwise) {
  return c.integer("output_dtype", 0) != 0 ? c.type("output_dtype") : otherwise;
}

Tensor quantize_linear(Context& c) {
  const DType type = c.has(2) ? c[2]->type : output_type(c, DType::u8);
  support_only(is_integer(type) && bits(type) <= 16, "the device does not quantise to ", type);
  const DType precision = c.integer("precision", 0) != 0 ? c.type("precision") : DType::f32;
  support_only(precision == DType::f32 || precision == c[1]->type, "the device divides in f32");
  return quantize(c[0], parameter(c, 1), parameter(c, 2), type);
}

Tensor dequantize_linear(Context& c) {
  const DType type = output_type(c, c[1]->type);
  return cast(dequantize(c[0], parameter(c, 1), parameter(c, 2)), type);
}

Outputs dynamic_quantize_linear(Context& c) {
  const Quantized result = quantize_dynamically(c[0]);
  return {result.values, result.scale, result.zero};
}

/// All of `x` as [rows, 1, width], in the order in which it is likely to be stored.
Tensor rows_in_memory_order(Tensor x) {
  constexpr int64_t kLongRow = 512;
  std::vector<int> order(x->shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int axis) {
    const auto is_stored = [](Tensor y) { return is_anchor(y->primitive()); };
    return x->dim(axis).hint() > 1 ? stride_of(x, axis, is_stored) : INT64_MAX;
  });
  const Tensor ordered = transpose(x, order);
  Shape rows = ordered->shape;
  Dim width = 1;
  for (; !rows.empty() && provably_at_most(width, kLongRow - 1); rows.pop_back())
    width = width * rows.back();
  return reshape(ordered, {product(rows), 1, width});
}

}  // namespace

Tensor centred(Tensor x, Tensor zero) {
  if (!zero) return cast(x, DType::f32);
  if (bits(x->type) >= 32) return cast(x - zero, DType::f32);
  return cast(x, DType::f32) - cast(zero, DType::f32);
}

Tensor dequantize(Tensor x, Tensor scale, Tensor zero) { return centred(x, zero) * widen(scale); }

Tensor saturate(Tensor steps, Tensor zero, DType type) {
  return quantize(steps, literal(steps, 1), zero, type);
}

Tensor quantize(Tensor x, Tensor scale, Tensor zero, DType type) {
  // Halves go to the even step, so the zero point is added after rounding.
  const Tensor steps = apply(ScalarOp::count_steps, cast(x, DType::f32), cast(scale, DType::f32));
  Tensor level = cast(steps, DType::i32);
  if (zero) level = level + cast(zero, DType::i32);
  return cast(minimum(maximum(level, lowest(type).integer), highest(type).integer), type);
}

Tensor bit_fields(Tensor cells, int64_t width, Dim count) {
  Graph& graph = *cells->graph;
  const int64_t per_cell = bits(cells->type) / width;
  const Shape shape = joined(part(cells->shape, 0, -1), {count});
  require(graph.symbols().at_most(count, cells->dim(-1) * per_cell), "the shape ",
          hints(cells->shape), " is too short for ", count.hint(), " values of ", width, " bits");
  const Index at = axis_variables(graph.symbols(), shape);
  const Tensor cell = view(cells, shape, joined(part(at, 0, -1), {at.back() / per_cell}));
  if (per_cell == 1) return cell;
  const Tensor shift = tabulate(graph, cells->type, shape, at.back() % per_cell * width);
  return apply(ScalarOp::shift_right, cell, shift) & ((1 << width) - 1);
}

Tensor decoded(std::span<const double> codebook, Tensor codes) {
  std::vector<Scalar> entries;
  for (const double entry : codebook) entries.push_back(make_real(DType::f32, entry));
  const Tensor table =
      constant(*codes->graph, weight_of(DType::f32, {std::ssize(entries)}, entries));
  return gather(table, codes->shape, {0}, {0}, {cast(codes, DType::i32)}, Bounds::clamp);
}

Quantized quantize_dynamically(Tensor x) {
  // The greatest of -x and of x, in one reduction. Going by rows first keeps every core busy.
  const Tensor rows = rows_in_memory_order(widen(x));
  const Tensor both = where(less(iota(*x->graph, {2, 1}, 0), 1), -rows, rows);
  const Tensor of_rows = reshape(reduce(Reduction::max, both, {2}), {rows->dim(0), 2});
  const Tensor reach = reshape(maximum(reduce(Reduction::max, of_rows, {0}), 0), {2});
  const Tensor below = reshape(slice(reach, 0, 0, 1), {});
  const Tensor range = reshape(slice(reach, 0, 1, 1), {}) + below;
  const Tensor scale = where(equal(range, 0), 1, range / 255);
  const Tensor zero = quantize(below, scale, {}, DType::u8);
  return {quantize(x, scale, zero, DType::u8), scale, zero};
}

void add_quantization_operators(OperatorTable& table) {
  table.add("QuantizeLinear", 10, quantize_linear)
      .reads("axis block_size output_dtype precision")
      .ignores("saturate");
  table.add("DequantizeLinear", 10, dequantize_linear).reads("axis block_size output_dtype");
  table.add("DynamicQuantizeLinear", 11, dynamic_quantize_linear);
  table.add("QuantizeLinear", 1, quantize_linear, kMicrosoftDomain).inputs(3).reads("axis");
  table.add("DequantizeLinear", 1, dequantize_linear, kMicrosoftDomain).inputs(3).reads("axis");
}

}  // namespace reprise
