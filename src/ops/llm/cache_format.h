// How a KV cache stores its heads, which are [batch, heads, length, size] here.
#pragma once

#include "ops/context.h"

namespace reprise {

/// Floats as they are, or whole steps of a scale: in int8, or in uint8 as two halves, each 8 too
/// high and the first in the low bits.
class CacheFormat {
 public:
  /// `quant_type` names the node's attribute, and `scale` numbers its input. `cache` may be null.
  CacheFormat(const Context& c, Tensor cache, const char* quant_type, size_t scale);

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
};

}  // namespace reprise
