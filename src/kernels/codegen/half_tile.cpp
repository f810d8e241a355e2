#include "kernels/codegen/half_tile.h"

namespace reprise {

using shader::Vec4;

DType type_in_model(Tensor x) {
  if (x->type != DType::f32) return x->type;
  if (x->is(Primitive::dequantize)) return x[prim::Dequantize::kScales]->type;
  const bool widens = x->is(ScalarOp::cast) && is_float(x->inputs[0]->type);
  return is_view(x->primitive()) || widens ? type_in_model(x->inputs[0]) : x->type;
}

bool may_be_halves(const Job& job, Tensor x) {
  const DType type = type_in_model(x);
  return job.target.limits.matrix &&
         (type == DType::f16 || (type == DType::f32 && job.target.rounds_operands));
}

void use_matrix_unit(Emitter& e, const Limits& limits) {
  e.k.use_matrices(limits.matrix);
  if (limits.rounds_halves) e.k.rely_on_rounding_halves();
}

std::vector<Vec4> HalfTile::fetch(Emitter& e, const Source& source) const {
  return fetch_runs(
      e, [&](Value line, Value octet) { return std::vector{pack_octet(source(line, octet))}; });
}

std::vector<Vec4> HalfTile::fetch_runs(Emitter& e, const TileLoader::RunSource& source) const {
  e.read_halves_as_words(true);
  std::vector<Vec4> fetched = loader().fetch_runs(e.k, source);
  e.read_halves_as_words(false);
  return fetched;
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
