// Cuts a run's dispatches into submits. Desktop drivers reset a GPU that one keeps busy for about
// two seconds.
#pragma once

#include <vector>

#include "plan/layout.h"

namespace reprise {

/// A submit is kept to this many seconds, by an estimate that errs on the long side.
constexpr double kLongestSubmit = 0.25;

/// `count` stretches of a dispatch's units, each of `length`, from `first` on.
struct Slices {
  int64_t first = 0;
  int64_t length = 0;
  int64_t count = 0;

  bool operator==(const Slices&) const = default;
};

/// The layout's dispatches from `begin` up to `end`. With `slices` there is one, and it is
/// submitted once for each.
struct Submit {
  size_t begin = 0;
  size_t end = 0;
  Slices slices;
  double seconds = 0;  ///< estimated, for each time that it is submitted
};

/// The first and the last submit have no slices, and may then have no dispatch.
std::vector<Submit> cut_into_submits(const Program& program, const Layout& layout,
                                     const Sizes& sizes, int64_t most_dispatches);

/// A time that no device of this kind could beat.
double least_seconds(const Program& program, const Layout& layout, const Sizes& sizes);

/// Whether a dispatch can take longer than a submit may, at any sizes.
bool may_run_long(const Program& program, const Program::Dispatch& dispatch, Dim flops);

}  // namespace reprise
