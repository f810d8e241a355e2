// The bridge between a shader's integers and Dims. Index arithmetic is done on Dims, where it
// simplifies, and only what is left is computed in the shader. Sizes become its parameters.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <vector>

#include "shader/builder.h"
#include "shape/symbols.h"

namespace reprise {

using shader::Value;

/// A position on an axis. Outside the axis, `index` is some position inside it, and safe to read.
struct MaskedIndex {
  Dim index;
  Value inside = true;
};
using MaskedIndex4 = std::array<MaskedIndex, 4>;

class Indexer {
 public:
  Indexer(shader::Builder& k, Symbols& symbols) : k_(k), symbols_(symbols) {}

  /// `position`, which is known to be below `extent`.
  Dim index(Value position, Dim extent);
  /// `position` runs over whole tiles of `tile`, and so may pass `extent`.
  MaskedIndex masked(Value position, Dim extent, int64_t tile);
  /// The four positions from `4 * vec4`. They share loads and stores if 4 divides `extent`.
  MaskedIndex4 masked4(Value vec4, Dim extent, int64_t tile);
  /// The same for any `count` that divides `tile`, from `count * first`.
  std::vector<MaskedIndex> run(Value first, int count, Dim extent, int64_t tile);
  /// `position` may be on either side of the axis.
  MaskedIndex bounded(Dim position, Dim extent);

  /// Modulo 2^32.
  Value value(Dim dim);
  /// A parameter of its own, for the runtime to change between submits.
  Value variable_parameter(Dim initial);
  /// A literal that the shader's text does not depend on. One `key` has one parameter.
  Value constant_parameter(int key, Value literal);
  const std::vector<Dim>& parameters() const { return parameters_; }

 private:
  /// Within one expression, whose parts may share atoms many times over.
  using Computed = std::map<const Atom*, Value>;
  Value value(const Atom& atom, Computed& computed);
  Value value(Dim dim, Computed& computed);

  shader::Builder& k_;
  Symbols& symbols_;
  std::vector<Value> positions_;
  std::map<std::pair<int, uint64_t>, Dim> indices_;
  std::vector<Dim> parameters_;
  std::map<int, int> constants_;
  ptrdiff_t first_shared_ = 0;  ///< the parameters before it are not used again
};

/// `dim` as `4 * vec4 + lane`, if it is known which lane.
std::optional<std::pair<Dim, int>> split_vec4(Dim dim);

}  // namespace reprise
