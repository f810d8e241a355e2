#include "kernels/codegen/half_tile.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace reprise {
namespace {

using shader::Vec4;

/// The type that the values of `x` had before they were widened.
DType type_in_model(Tensor x) {
  if (x->type != DType::f32) return x->type;
  if (x->is(Primitive::dequantize)) return x[prim::Dequantize::kScales]->type;
  const bool widens = x->is(ScalarOp::cast) && is_float(x->inputs[0]->type);
  return is_view(x->primitive()) || widens ? type_in_model(x->inputs[0]) : x->type;
}

}  // namespace

bool may_be_halves(const Job& job, Tensor x) {
  const DType type = type_in_model(x);
  return job.target.limits.matrix &&
         (type == DType::f16 || (type == DType::f32 && job.target.rounds_operands));
}

void use_matrix_unit(Emitter& e, const Limits& limits) {
  e.k.use_matrices(limits.matrix);
  if (limits.rounds_halves) e.k.rely_on_rounding_halves();
}

std::pair<Value, Value> HalfTile::share(Emitter& e, int i) const {
  const int threads = e.k.threads();
  const int per_line = width / 8;
  const Value thread = e.k.local_index();
  if (threads % per_line != 0 || octets() % threads != 0) {
    const Value item = min(thread + i * threads, octets() - 1);
    return {item / per_line, item % per_line};
  }
  Value line = thread / per_line;
  // Eight neighbours store at once. Short lines that are far enough apart fill different banks.
  if ((per_line == 2 || per_line == 4) && threads % (8 * per_line) == 0) {
    const int together = 8 / per_line;
    line = line / 8 * 8 + line % together * per_line + line % 8 / together;
  }
  return {line + i * threads / per_line, thread % per_line};
}

std::vector<Vec4> HalfTile::fetch(Emitter& e, const Source& source) const {
  std::vector<Vec4> fetched(ceil_divide(octets(), e.k.threads()));
  e.read_halves_as_words(true);
  for (int i = 0; i < std::ssize(fetched); ++i) {
    const auto [line, octet] = share(e, i);
    fetched[i] = pack_octet(source(line, octet));
  }
  e.read_halves_as_words(false);
  return fetched;
}

void HalfTile::store(Emitter& e, const shader::Array& memory, Value start,
                     const std::vector<Vec4>& fetched) const {
  const int threads = e.k.threads();
  for (int i = 0; i < std::ssize(fetched); ++i) {
    const std::pair place = share(e, i);
    e.k.when(
        (i + 1) * threads <= octets() ? Value(true) : e.k.local_index() < octets() - i * threads,
        [&] { memory.store_vec4(place.first * pitch() + place.second + start, fetched[i]); });
  }
}

Vec4 pack_octet(std::span<const Value> values) {
  Vec4 words;
  for (size_t i = 0; i < 4; ++i) words[i] = pack_halves(values[2 * i], values[2 * i + 1]);
  return words;
}

Vec4 load_reals(const shader::Array& memory, Value vec4) {
  Vec4 values = memory.load_vec4(vec4);
  for (Value& value : values) value = bitcast(value, shader::Type::f32);
  return values;
}

}  // namespace reprise
