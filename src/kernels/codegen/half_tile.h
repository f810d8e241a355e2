// What the kernels for matrix units share: blocks of f16 operands in workgroup memory.
#pragma once

#include "kernels/codegen/emitter.h"

namespace reprise {

/// Whether the matrix unit may take `x` as an operand: the model holds it in f16, or the user has
/// allowed rounding it.
bool may_be_halves(const Job& job, Tensor x);

void use_matrix_unit(Emitter& e, const Limits& limits);

/// `lines` of `width` halves each, which the workgroup copies in octets: eight halves, one quad.
struct HalfPanel {
  /// The eight elements at an octet of a line.
  using Source = std::function<std::vector<Value>(Value line, Value octet)>;

  int lines;
  int width;

  /// In quads. An odd one keeps the lines that are read together in different banks.
  int pitch() const { return width / 8 | 1; }
  int quads() const { return lines * pitch(); }
  /// The quad at which a matrix starts.
  Value at(Value line, Value element) const { return line * pitch() + element / 8; }

  /// This invocation's share, in registers.
  std::vector<shader::Quad> fetch(Emitter& e, const Source& source) const;
  void store(Emitter& e, const shader::Array& memory, Value start,
             const std::vector<shader::Quad>& fetched) const;

 private:
  int octets() const { return lines * width / 8; }
  std::pair<Value, Value> share(Emitter& e, int i) const;
};

shader::Quad pack_octet(std::span<const Value> values);
/// Four f32s from memory of words.
shader::Quad load_reals(const shader::Array& memory, Value quad);

}  // namespace reprise
