// Greedy suppression of overlapping boxes. One workgroup takes one list.
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"
#include "shader/math.h"

namespace reprise {
namespace {

constexpr int kThreads = 64;
constexpr uint32_t kNone = ~0U;

// A box's state, which is kept in the result. One invocation alone reads and writes each.
constexpr uint32_t kDropped = 0;
constexpr uint32_t kKept = 1;
constexpr uint32_t kUndecided = 2;

/// The low corner, then the high one.
using Box = std::array<Value, 4>;

Value overlaps(const Box& a, const Box& b, Value limit) {
  const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const Box common{max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])};
  const Value either = area(a) + area(b) - area(common);
  return (common[0] < common[2]) & (common[1] < common[3]) & (either > 0.0F) &
         (shader::exact_divide(area(common), either) > limit);
}

}  // namespace

/// Each round keeps the first undecided box. Then every invocation drops those of its own that
/// overlap it, and so finds its first that is still undecided.
Kernel suppress_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const Dim width = node.dim(-1);
  const Shape rows = part(node.shape, 0, -1);
  Emitter e(job, kThreads);
  Team team(e.k, kThreads, true);
  const Index row = unflatten(e.group(product(rows)), rows);
  const auto at = [&](Value column) { return joined(row, {e.at.index(column, width)}); };
  const auto offset = [&](Value column) { return flatten(at(column), node.shape); };
  const auto set_state = [&](Value column, Value state) {
    e.store(offset(column), {{DType::i32, state}});
    e.flush();
  };
  const auto box_at = [&](Value column) {
    Box box;
    for (int i = 0; i < 4; ++i)
      box[i] = e.read(node[prim::Suppress::kBoxes], joined(at(column), {i})).low;
    return box;
  };

  const Value limit = e.read(node[prim::Suppress::kOverlap], {}).low;
  const shader::Variable next = e.k.variable("next", kNone);
  const shader::Variable end = e.k.variable("end", 0);
  const auto [first_round, last_round] = e.rounds(node.as<prim::Suppress>().most_kept);
  const Value starts = equal(first_round, 0);
  e.k.loop("box", team.member(), e.at.value(width), kThreads, [&](Value column) {
    e.k.when(starts, [&] {
      set_state(column, select(e.read(node[prim::Suppress::kEligible], at(column)).low, kUndecided,
                               kDropped));
    });
    e.k.when(equal(e.read_result(offset(column)).low, kUndecided), [&] {
      next.set(min(next.get(), column));
      end.set(column + 1);
    });
  });

  // The loop is not left early: a barrier may not depend on what was read from memory.
  e.k.loop("round", first_round, last_round, 1, [&](Value) {
    const Value chosen = team.combine({next.get()}, wordwise(shader::Op::min))[0];
    e.k.barrier();
    e.k.when(next.get() < kNone, [&] {
      const Box kept = box_at(chosen);
      const Value begin = named("begin", next.get());
      next.set(kNone);
      e.k.loop("box", begin, end.get(), kThreads, [&](Value column) {
        e.k.when(equal(e.read_result(offset(column)).low, kUndecided), [&] {
          const Value state =
              select(equal(column, chosen), kKept,
                     select(overlaps(kept, box_at(column), limit), kDropped, kUndecided));
          set_state(column, state);
          next.set(min(next.get(), select(equal(state, kUndecided), column, kNone)));
        });
      });
    });
  });
  e.may_skip();
  return {.schedules = {{{e.launch("suppress", "", 1)}}},
          .flops = node.count() * node.as<prim::Suppress>().most_kept};
}

}  // namespace reprise
