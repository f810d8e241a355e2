#include "kernels/codegen/matrix_tile.h"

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

void use_matrix_unit(Emitter& e, const Limits& limits, MatrixType type) {
  e.k.use_matrices(limits.matrix, type);
  if (limits.rounds_halves && type == MatrixType::f16) e.k.rely_on_rounding_halves();
}

std::vector<Vec4> MatrixTile::pack(std::span<const Value> piece, bool bounded) const {
  if (type == MatrixType::bf16) {
    const auto [high, low] = split_octet(piece, bounded);
    return {high, low};
  }
  Vec4 words;
  for (size_t i = 0; i < 4; ++i)
    words[i] = type == MatrixType::i8 ? piece[i] : pack_halves(piece[2 * i], piece[2 * i + 1]);
  return {words};
}

std::vector<Vec4> MatrixTile::fetch(Emitter& e, const Source& source) const {
  std::vector<Vec4> low_parts;
  std::vector<Vec4> fetched = fetch_runs(e, [&](Value line, Value piece) {
    const std::vector<Vec4> packed = pack(source(line, piece));
    low_parts.insert(low_parts.end(), packed.begin() + 1, packed.end());
    return std::vector{packed[0]};
  });
  fetched.insert(fetched.end(), low_parts.begin(), low_parts.end());
  return fetched;
}

std::vector<Vec4> MatrixTile::fetch_runs(Emitter& e, const TileLoader::RunSource& source) const {
  e.read_halves_as_words(true);
  std::vector<Vec4> fetched = loader().fetch_runs(e.k, source);
  e.read_halves_as_words(false);
  return fetched;
}

void MatrixTile::store(Emitter& e, const shader::Array& memory, Value start,
                       const std::vector<Vec4>& fetched) const {
  const auto each = std::ssize(fetched) / parts();
  for (int part = 0; part < parts(); ++part) {
    const auto first = fetched.begin() + part * each;
    loader().store(e.k, memory, start + part * pieces(), {first, first + each});
  }
}

MatrixParts MatrixTile::load(const shader::Array& memory, shader::Type use, Value vec4,
                             bool by_columns) const {
  MatrixParts matrices(parts());
  for (int part = 0; part < parts(); ++part)
    matrices[part] = memory.load_matrix(use, vec4 + part * pieces(), pitch(), by_columns);
  return matrices;
}

Vec4 load_reals(const shader::Array& memory, Value vec4) {
  Vec4 values = memory.load_vec4(vec4);
  for (Value& value : values) value = bitcast(value, shader::Type::f32);
  return values;
}

}  // namespace reprise
