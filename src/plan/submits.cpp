#include "plan/submits.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace reprise {
namespace {

constexpr double kSecondsToStart = 5e-6;
/// A core hides the time of its loads only with this many invocations.
constexpr int64_t kThreadsToFillCore = 256;
/// How far the fastest device of a kind, on its matrix units, may be above `Pace::flops`.
constexpr double kPeakOverPace = 300;

/// A count that has wrapped is beyond any limit.
double amount(int64_t count) { return count < 0 ? 0x1p63 : static_cast<double>(count); }

int64_t groups_to_fill(const Program& program, const Program::Dispatch& dispatch) {
  return ceil_divide(program.pace.cores * kThreadsToFillCore, dispatch.cost.threads);
}

double estimate(const Program& program, const Program::Dispatch& dispatch, int64_t flops,
                int64_t groups) {
  const Cost& cost = dispatch.cost;
  const double work = amount(flops) * cost.of_flop + amount(groups) * cost.threads * cost.of_thread;
  const double idleness = amount(groups_to_fill(program, dispatch)) / std::max(amount(groups), 1.0);
  return kSecondsToStart + work * std::max(idleness, 1.0) / program.pace.flops;
}

/// How many of its `units` a long dispatch does in one submit.
int64_t slice_length(const Program& program, const Program::Dispatch& dispatch, int64_t units,
                     double seconds) {
  const auto length = static_cast<int64_t>(amount(units) * kLongestSubmit / seconds);
  if (dispatch.rounds) return std::max<int64_t>(length, 1);
  // Fewer workgroups would take no less time. A folded grid has some to spare, past the slice.
  return std::min<int64_t>(std::max(length, groups_to_fill(program, dispatch)),
                           program.limits.groups_per_axis);
}

}  // namespace

std::vector<Submit> cut_into_submits(const Program& program, const Layout& layout,
                                     const Sizes& sizes, int64_t most_dispatches) {
  std::vector<Submit> submits(1);
  for (size_t i = 0; i < layout.dispatches.size(); ++i) {
    const auto& [step, dispatch, groups] = layout.dispatches[i];
    const double seconds = estimate(program, *dispatch, flops_of(*step, *dispatch, sizes), groups);
    const int64_t units = dispatch->rounds ? sizes(*dispatch->rounds) : groups;
    const int64_t length = seconds > kLongestSubmit && dispatch->slice_parameter >= 0
                               ? slice_length(program, *dispatch, units, seconds)
                               : units;
    if (length < units) {
      const int64_t rest = units % length;
      const double each = seconds / amount(units);
      submits.push_back({i, i + 1, {0, length, units / length}, each * amount(length)});
      if (rest > 0) submits.push_back({i, i + 1, {units - rest, rest, 1}, each * amount(rest)});
      submits.push_back({i + 1, i + 1});
      continue;
    }
    const auto held = static_cast<int64_t>(i - submits.back().begin);
    if (held >= most_dispatches || (held > 0 && submits.back().seconds + seconds > kLongestSubmit))
      submits.push_back({i, i});
    submits.back().end = i + 1;
    submits.back().seconds += seconds;
  }
  return submits;
}

double least_seconds(const Program& program, const Layout& layout, const Sizes& sizes) {
  double flops = 0;
  for (const Layout::Dispatch& planned : layout.dispatches) {
    const Cost& cost = planned.dispatch->cost;
    if (cost.of_flop > 0 && !cost.may_skip)
      flops += amount(flops_of(*planned.step, *planned.dispatch, sizes));
  }
  return flops / (program.pace.flops * kPeakOverPace);
}

bool may_run_long(const Program& program, const Program::Dispatch& dispatch, Dim flops) {
  if (dispatch.groups.range().high <= groups_to_fill(program, dispatch)) return false;
  return estimate(program, dispatch, flops.range().high, dispatch.groups.range().high) >
         kLongestSubmit;
}

}  // namespace reprise
