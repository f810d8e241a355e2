// What the kernels for matrix units share: blocks of f16 operands in workgroup memory.
#pragma once

#include "kernels/codegen/emitter.h"
#include "kernels/codegen/tile_loader.h"

namespace reprise {

/// The type that the values of `x` had before they were widened.
DType type_in_model(Tensor x);

/// Whether the matrix unit may take `x` as an operand: the model holds it in f16, or the user has
/// allowed rounding it.
bool may_be_halves(const Job& job, Tensor x);

void use_matrix_unit(Emitter& e, const Limits& limits);

/// `lines` of `width` halves each, which the workgroup copies in octets: eight halves, one vec4.
struct HalfTile {
  /// The eight elements at an octet of a line.
  using Source = std::function<std::vector<Value>(Value line, Value octet)>;

  int lines;
  int width;
  int run = 1;  ///< see `TileLoader`

  /// In vec4s. An odd one keeps the lines that are read together in different banks.
  int pitch() const { return width / 8 | 1; }
  int vec4s() const { return lines * pitch(); }
  /// The vec4 at which a matrix starts.
  Value at(Value line, Value element) const { return line * pitch() + element / 8; }

  /// This invocation's share, in registers.
  std::vector<shader::Vec4> fetch(Emitter& e, const Source& source) const;
  /// The same from octets that are packed already, in runs.
  std::vector<shader::Vec4> fetch_runs(Emitter& e, const TileLoader::RunSource& source) const;
  TileLoader loader() const {
    return {lines, width / 8, pitch(), TileLoader::Order::swizzled, run};
  }
};

shader::Vec4 pack_octet(std::span<const Value> values);
/// Four f32s from memory of words.
shader::Vec4 load_reals(const shader::Array& memory, Value vec4);

}  // namespace reprise
