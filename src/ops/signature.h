// What a lowering understands of a node. Operators gain attributes and inputs, Microsoft's without
// a new version, and one that is ignored gives a wrong result. So the support query declines a node
// that has anything else.
//
// It is declared, and not found by watching the lowering, because the support query has only
// made-up sizes: with those, a lowering may stop or branch before it has read what a real run
// would.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "onnx/subgraph.h"

namespace reprise {

/// Names are literals, with spaces between them.
class Signature {
 public:
  /// Attributes that the lowering reads.
  Signature& reads(std::string_view names);
  /// Those that it reads as 0 or 1.
  Signature& flags(std::string_view names);
  /// A text of which it knows these values.
  Signature& choice(std::string_view name, std::string_view values);
  /// Integers of which it knows only this value.
  Signature& number(std::string_view names, int64_t value) { return add(names, {value}); }
  /// Those that cannot change a result of the device, such as a hint to use less precision.
  Signature& ignores(std::string_view names) { return reads(names); }
  /// How many inputs it knows. The version of a standard operator says that already.
  Signature& inputs(size_t count);

  /// Fails as unsupported if `node` has an input, an attribute or a value of one that is unknown.
  void check(const OnnxNode& node) const;

 private:
  Signature& add(std::string_view names, const std::vector<Attribute>& values);

  /// Each with its known values, or with none if the lowering judges them itself.
  std::map<std::string_view, std::vector<Attribute>> attributes_;
  size_t inputs_ = SIZE_MAX;
};

}  // namespace reprise
