// The one place that maps element types to what a buffer holds.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/capabilities.h"
#include "shader/number.h"

namespace reprise::shader {

/// How a tensor is stored.
struct Format {
  DType type = DType::f32;
  /// Each narrow element has a word to itself. Kernels whose invocations cannot own whole words of
  /// packed elements write this; inputs, weights and outputs never are.
  bool widened = false;
  /// How many bindings it takes, each of `Limits::binding_bytes` but the last.
  int segments = 1;

  int element_bits() const { return widened ? 32 : bits(type); }
  bool operator==(const Format&) const = default;
};

/// An element's offset. Where it is known to be `4 * base + lane`, four elements share one access.
struct Address {
  Value base;
  int lane = -1;

  Value offset() const { return lane < 0 ? base : base * 4 + lane; }
};

class Storage {
 public:
  /// Declares one binding for each segment.
  Storage(Builder& k, const std::string& name, Format format, Access access, const Limits& limits);

  Number load(Address address) const;
  /// Stores consecutive elements. Packed ones must fill whole words.
  void store(Address first, std::span<const Number> elements) const;

 private:
  // A cell is one element of the binding: an f32, a native f16 or a u32.
  Value load_cell(Address cell) const;
  void store_cells(Address first, const std::vector<Value>& cells) const;
  void in_segment(Value index, int64_t length,
                  const std::function<void(const Array&, Value)>& body) const;
  Address first_cell(Address element) const;

  Builder* k_;
  Format format_;
  Type cell_type_;
  int per_cell_;         ///< elements in a cell; 0 where an element takes two
  bool rounds_ = false;  ///< storing a cell rounds it well
  int64_t segment_cells_;
  std::vector<Array> segments_;
};

}  // namespace reprise::shader
