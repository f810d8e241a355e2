// What the kernels for matrix units share: blocks of operands in workgroup memory.
#pragma once

#include "kernels/codegen/bf16x3.h"
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/tile_loader.h"

namespace reprise {

/// The type that the values of `x` had before they were widened.
DType type_in_model(Tensor x);

/// Whether the matrix unit may take `x` as an operand: the model holds it in f16, or the user has
/// allowed rounding it.
bool may_be_halves(const Job& job, Tensor x);

void use_matrix_unit(Emitter& e, const Limits& limits, MatrixType type);

/// `lines` of `width` elements each, which the workgroup copies in pieces of one vec4: eight
/// halves, or four words of bytes. For bf16x3 a line has the high parts of its elements, and then
/// the low.
struct MatrixTile {
  /// The elements of a piece of a line.
  using Source = std::function<std::vector<Value>(Value line, Value piece)>;

  MatrixType type;
  int lines;
  int width;
  int run = 1;  ///< see `TileLoader`

  int parts() const { return type == MatrixType::bf16 ? 2 : 1; }
  int per_piece() const { return type == MatrixType::i8 ? 4 : 8; }
  int pieces() const { return width / per_piece(); }
  /// In vec4s. An odd one keeps the lines that are read together in different banks.
  int pitch() const { return parts() * pieces() | 1; }
  int vec4s() const { return lines * pitch(); }
  /// The vec4 at which a matrix starts.
  Value at(Value line, Value element) const { return line * pitch() + element / per_piece(); }

  /// A vec4 for each part. See `split_octet` for `bounded`.
  std::vector<shader::Vec4> pack(std::span<const Value> piece, bool bounded = false) const;
  /// This invocation's share, in registers.
  std::vector<shader::Vec4> fetch(Emitter& e, const Source& source) const;
  /// The same from halves that are packed already, in runs.
  std::vector<shader::Vec4> fetch_runs(Emitter& e, const TileLoader::RunSource& source) const;
  void store(Emitter& e, const shader::Array& memory, Value start,
             const std::vector<shader::Vec4>& fetched) const;
  MatrixParts load(const shader::Array& memory, shader::Type use, Value vec4,
                   bool by_columns) const;
  TileLoader loader() const { return {lines, pieces(), pitch(), TileLoader::Order::swizzled, run}; }
};

/// Four f32s from memory of words.
shader::Vec4 load_reals(const shader::Array& memory, Value vec4);

}  // namespace reprise
