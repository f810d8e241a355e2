// How a KV cache stores its heads, which are [batch, heads, length, size] here.
#pragma once

#include "ops/context.h"

namespace reprise {

/// Floats as they are, or multiples of a scale: in int8, in uint8 as two halves, each 8 too high
/// and the first in the low bits, or in uint8 as the codes of E4M3FN.
class CacheFormat {
 public:
  /// The node's attributes for it start with `prefix`, and `scale` numbers its input. `cache` may
  /// be null.
  CacheFormat(const Context& c, Tensor cache, const std::string& prefix, size_t scale);

  /// From any float type. It is rounded to the queries' type first.
  Tensor encode(Tensor heads) const;
  /// To the queries' type, or to f32 if `exact`.
  Tensor decode(Tensor stored, bool exact) const;

 private:
  Tensor scale_for(Tensor heads) const;

  DType real_;
  DType stored_;
  Tensor scale_;
  bool by_channel_;
  bool is_float8_;
};

}  // namespace reprise
