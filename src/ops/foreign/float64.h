// A float64 tensor is the i64 tensor of its bits. The device can move those and narrow them. The
// host does the arithmetic on small ones, exactly, as it does that on sizes.
#pragma once

#include <unordered_set>

#include "ops/foreign/replacement.h"

namespace reprise {

class Float64Rewrite {
 public:
  explicit Float64Rewrite(StandIns& stand_ins) : stand_ins_(stand_ins) {}

  void replace(Replacement& r);

 private:
  void move(Replacement& r);
  void convert(Replacement& r);
  /// The stand-in of a value that the host can know without a Program for each value.
  ValueId on_host(Replacement& r, ValueId foreign);

  StandIns& stand_ins_;
  /// Those that depend on positions or shapes which are not constants.
  std::unordered_set<ValueId> looked_up_;
};

}  // namespace reprise
