// Merging sorted runs, and searching them. In both, each invocation places one element on its own.
#include <bit>

#include "base/text.h"
#include "kernels/codegen/emitter.h"
#include "shader/math.h"

namespace reprise {
namespace {

constexpr int kThreads = 64;

int halvings(Dim longest) {
  return std::bit_width(static_cast<uint64_t>(std::min(longest.range().high, kMaxElements)));
}

/// The first position from `begin` to `end` where `is_before` is false, or `end`. It is true up to
/// some position and false from there on, and the range holds at most `longest` positions.
Value partition_point(shader::Builder& k, Value begin, Value end, Dim longest,
                      const std::function<Value(Value)>& is_before) {
  if (longest == 1) return begin + select(is_before(begin), 1, 0);
  const shader::Variable low = k.variable("low", begin);
  const shader::Variable high = k.variable("high", end);
  k.loop("halving", 0, halvings(longest), 1, [&](Value) {
    const Value from = low.get();
    const Value to = high.get();
    k.when(from >= to, [&] { k.leave_loop(); });
    const Value middle = named("middle", (from + to) >> 1);
    const Value before = is_before(middle);
    low.set(select(before, middle + 1, from));
    high.set(select(before, to, middle));
  });
  return low.get();
}

/// `x` as an integer of the same order. The order is total: a sort that met an unordered pair would
/// give two elements the same place.
Number comparable(const Number& x) {
  if (x.type == DType::boolean) return {DType::u32, select(x.low, 1, 0)};
  if (!is_float(x.type)) return x;
  constexpr uint32_t kSign = 1U << 31U;
  const Value word = bitcast(x.low, shader::Type::u32);
  const Value size = word & ~kSign;
  return {DType::u32,
          select(shader::is_nan(x.low), ~0U, select(word >= kSign, kSign - size, kSign + size))};
}

/// Compares the keys of one row with the one at `position`.
class Comparer {
 public:
  Comparer(Emitter& e, const Node& merge, Index row, Value position)
      : e_(e),
        keys_(merge[prim::Merge::kKeys]),
        descending_(merge.as<prim::Merge>().descending),
        row_(std::move(row)),
        position_(position),
        first_digit_(digit(position, 0)) {}

  /// Whether the key at `other` comes first.
  Value follows(Value other) const {
    const Dim digits = keys_->dim(-1);
    if (digits == 1) {
      const Number theirs = digit(other, 0);
      return select(same(theirs, first_digit_), other < position_, precedes(theirs, first_digit_));
    }
    const shader::Variable answer = e_.k.variable("follows", other < position_);
    e_.k.loop("digit", 0, e_.at.value(digits), 1, [&](Value place) {
      const Number theirs = digit(other, e_.at.index(place, digits));
      const Number own = digit(position_, e_.at.index(place, digits));
      e_.k.when(~same(theirs, own), [&] {
        answer.set(precedes(theirs, own));
        e_.k.leave_loop();
      });
    });
    return answer.get();
  }

 private:
  Number digit(Value position, Dim place) const {
    const Dim length = keys_->dim(-2);
    const Dim inside = e_.at.index(min(position, e_.at.value(length - 1)), length);
    return comparable(e_.read(keys_, joined(row_, {inside, place})));
  }
  Value same(const Number& a, const Number& b) const {
    return apply(e_.k, ScalarOp::equal, a, b).low;
  }
  Value precedes(const Number& a, const Number& b) const {
    return apply(e_.k, ScalarOp::less, descending_ ? b : a, descending_ ? a : b).low;
  }

  Emitter& e_;
  Tensor keys_;
  bool descending_;
  Index row_;
  Value position_;
  Number first_digit_;
};

}  // namespace

/// An element's place in the merged run is the number of those before it in each of the runs.
Kernel merge_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const auto& merge = node.as<prim::Merge>();
  const Tensor positions = node[prim::Merge::kPositions];
  const Dim run = merge.run_length;
  const Dim width = positions->dim(-1);
  Emitter e(job, kThreads);
  const Index index = unflatten(e.invocation(positions->count()), positions->shape);
  const Index row = part(index, 0, -1);
  const auto position_at = [&](Value column) {
    return e.read(positions, joined(row, {e.at.index(column, width)})).low;
  };

  const Number own = e.read(positions, index);
  const Comparer comparer(e, node, row, own.low);
  const Value column = e.at.value(index.back());
  const Value length = e.at.value(run);
  const Value kept = e.at.value(merge.kept);
  // Clipped to the row, which keeps it within 32 bits.
  const Value span = e.at.value(min(run * merge.runs, width));
  const Value set = named("set", column / span);
  const Value end = named("end", min(set * span + span, e.at.value(width)));
  const shader::Variable place = e.k.variable("place", 0);
  e.k.loop("run", set * span, end, length, [&](Value begin) {
    const Value passed =
        partition_point(e.k, begin, min(begin + length, end), run,
                        [&](Value other) { return comparer.follows(position_at(other)); });
    place.set(place.get() + (passed - begin));
    e.k.when(place.get() >= kept, [&] { e.k.stop(); });
  });

  const Value target = min(set * kept + place.get(), e.at.value(node.dim(-1) - 1));
  const Index result = joined(row, {e.at.index(target, node.dim(-1))});
  e.store(flatten(result, node.shape), {e.finish(result, own)});
  e.may_skip();
  return {.schedules = {{{e.launch("merge", cat(merge.runs, " runs"), 2 * halvings(run))}}},
          .flops = positions->count() * merge.runs};
}

Kernel search_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const Tensor sorted = node[prim::Search::kSorted];
  const Dim width = sorted->dim(-1);
  Emitter e(job, kThreads);
  const Dim offset = e.invocation(node.count());
  const Index index = unflatten(offset, node.shape);
  const Value sought = e.read(node[prim::Search::kSought], index).low;
  const Value found = partition_point(e.k, 0, e.at.value(width), width, [&](Value column) {
    return e.read(sorted, joined(part(index, 0, -1), {e.at.index(column, width)})).low < sought;
  });
  e.store(offset, {e.finish(index, {DType::i32, found})});
  return {.schedules = {{{e.launch("search", "", halvings(width))}}}, .flops = node.count()};
}

}  // namespace reprise
