// Running sums, products and extremes along the last axis.
#include "base/arithmetic.h"
#include "base/text.h"
#include "ir/order.h"
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"

namespace reprise {
namespace {

constexpr int kThreads = 64;
constexpr int64_t kShortestShare = 16;

/// What a stretch of a row comes to: its last segment, and the combination of that one's elements.
struct Total {
  Number value;
  Value segment;
};

class Running {
 public:
  Running(shader::Builder& k, const Node& node)
      : k_(k),
        op_(node.as<prim::Scan>().op),
        segmented_(node.has(prim::Scan::kSegments)),
        value_(k, "running",
               shader::number(node.type, identity_of(node.as<prim::Scan>().op, node.type))) {
    if (segmented_) segment_.emplace(k.variable("segment", 0));
  }

  Total get() const { return {value_.get(), segment_ ? segment_->get() : 0}; }

  void include(const Total& next) const {
    const Total before = get();
    const Number both = apply(k_, op_, before.value, next.value);
    value_.set(segmented_ ? select(equal(before.segment, next.segment), both, next.value) : both);
    if (segment_) segment_->set(next.segment);
  }

 private:
  shader::Builder& k_;
  ScalarOp op_;
  bool segmented_;
  shader::NumberVariable value_;
  std::optional<shader::Variable> segment_;
};

/// Includes in `running` the `own` totals of the members before this one. Members are neighbours.
void include_earlier(shader::Builder& k, const Team& team, const Total& own,
                     const Running& running) {
  const DType type = own.value.type;
  const auto share = [&](const char* name, Value word) {
    const shader::Array array = k.shared(name, word.type(), kThreads);
    array.store(k.local_index(), word);
    return array;
  };
  const bool wide = bits(type) == 64;
  const bool segmented = !own.segment.is_literal();
  const shader::Array low = share("totals", own.value.low);
  const shader::Array high = wide ? share("high_totals", own.value.high) : low;
  const shader::Array segments = segmented ? share("segments", own.segment) : low;
  k.barrier();
  k.loop("earlier", k.local_index() - team.member(), k.local_index(), 1, [&](Value other) {
    running.include({{type, low.load(other), wide ? high.load(other) : Value()},
                     segmented ? segments.load(other) : Value()});
  });
}

}  // namespace

/// Each member of a team has a stretch of the row. It goes through it once for its total, and once
/// more, starting from the totals before it, for the results.
Kernel scan_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const Dim width = node.dim(-1);
  const Dim rows = product(part(node.shape, 0, -1));
  Emitter e(job, kThreads);
  const int64_t wanted = width.is_constant() ? ceil_divide(width.hint(), kShortestShare) : kThreads;
  const Team team(e.k, power_of_two(wanted, 1, kThreads), true);

  const Value first_team = e.at.value(e.group(ceil_divide(rows, team.teams()))) * team.teams();
  const MaskedIndex row = e.at.masked(named("row", first_team + team.team()), rows, team.teams());
  const Index outer = unflatten(row.index, part(node.shape, 0, -1));
  const Value share = e.at.value(ceil_divide(width, team.size()));
  const Value begin = named("begin", team.member() * share);
  const Value end = named("end", min(begin + share, e.at.value(width)));
  const auto go_through = [&](const Running& running, bool stores) {
    e.k.loop("column", begin, end, 1, [&](Value column) {
      const Index index = joined(outer, {e.at.index(column, width)});
      running.include({e.read(node[prim::Scan::kValues], index),
                       node.has(prim::Scan::kSegments)
                           ? e.read(node[prim::Scan::kSegments], index).low
                           : Value()});
      if (!stores) return;
      e.store(flatten(index, node.shape), {e.finish(index, running.get().value)}, row.inside);
      e.flush();
    });
  };

  const Running running(e.k, node);
  if (team.size() > 1) {
    const Running own(e.k, node);
    go_through(own, false);
    include_earlier(e.k, team, own.get(), running);
  }
  go_through(running, true);
  return {.schedules = {{{e.launch("scan", cat("rows/", team.size()), 3)}}}, .flops = node.count()};
}

}  // namespace reprise
