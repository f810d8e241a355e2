// What the rewrites of foreign values share.
#pragma once

#include <unordered_map>

#include "base/error.h"
#include "ops/desugar.h"
#include "ops/foreign/foreign.h"

namespace reprise {

/// The nodes that replace one that has foreign values.
class Replacement : public Expansion {
 public:
  using Expansion::Expansion;

  ValueId input(size_t number) const {
    return number < original().inputs.size() ? original().inputs[number] : kAbsent;
  }
  ValueId output() const { return original().outputs.at(0); }
  bool is(std::string_view type) const {
    return original().domain.empty() && original().type == type;
  }
  /// Zero if the node lacks it.
  int64_t integer(std::string_view attribute) const;
  bool holds(ValueId id, Foreign::Kind kind) const { return has_kind(values(), id, kind); }

  /// Appends a node of `kForeignDomain`.
  void add_own(std::string type, std::vector<ValueId> inputs, ValueId output,
               Attributes attributes = {});
  /// Fails as unsupported: the node cannot have the foreign value `id`.
  [[noreturn]] void decline(ValueId id) const;
  /// The same for the first that it has.
  [[noreturn]] void decline() const { decline(foreign_values_of(original(), values()).at(0)); }
};

/// The tensor that stands for each foreign value, with its name and shape.
class StandIns {
 public:
  ValueId define(ValueTable& values, ValueId foreign);
  /// Declines the node unless `foreign` is a constant, or has been defined.
  ValueId of(Replacement& r, ValueId foreign);
  /// Of one that has been defined.
  ValueId at(ValueId foreign) const { return known_.at(foreign); }

 private:
  std::unordered_map<ValueId, ValueId> known_;
};

}  // namespace reprise
