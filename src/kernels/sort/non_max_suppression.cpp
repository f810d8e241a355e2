// Greedy suppression of overlapping boxes, a block of boxes at a time: a workgroup settles the
// block, and then all the later boxes that its kept ones overlap are dropped.
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"
#include "shader/math.h"

namespace reprise {
namespace {

using shader::Op;
using shader::Type;
using shader::Variable;

// A box's state, which is kept in the result. While one invocation writes it, no other reads it.
constexpr uint32_t kDropped = 0;
constexpr uint32_t kKept = 1;
constexpr uint32_t kUndecided = 2;

/// The low corner, then the high one.
using Box = shader::Vec4;

Value first_state(Emitter& e, const Node& node, const Index& box) {
  return select(e.read(node[prim::Suppress::kEligible], box).low, kUndecided, kDropped);
}

/// The lists, and the blocks of each.
Shape grid_of(const Node& node, int block) {
  return joined(part(node.shape, 0, -1), {ceil_divide(node.dim(-1), block)});
}

/// Prepares `by_blocks`.
Launch start(const Job& job, Dim invocations) {
  const Node& node = *job.anchor;
  Emitter e(job, 128);
  const Dim item = e.invocation(invocations);
  e.clear_count(item);
  e.k.when(e.at.value(item) < e.at.value(node.count()), [&] {
    const Dim box = e.at.index(e.at.value(item), node.count());
    e.store(box, {{DType::i32, first_state(e, node, unflatten(box, node.shape))}});
    e.flush();
  });
  Launch launch = e.launch("suppress", "start");
  launch.prepares = true;
  return launch;
}

class Suppression {
 public:
  explicit Suppression(const Job& job)
      : node_(*job.anchor),
        threads_(job.target.wide_group()),
        words_(threads_ / 32),
        e_(job, threads_),
        team_(e_.k, threads_, true),
        lane_(e_.k.local_index()),
        boxes_(e_.k.shared("boxes", Type::f32, int64_t{4} * threads_)),
        states_(e_.k.shared("states", Type::u32, threads_)),
        clashes_(e_.k.shared("clashes", Type::u32, int64_t{words_} * threads_)),
        kept_count_(e_.k.shared("kept_count", Type::u32, 1)) {}

  /// One workgroup takes a whole list, in one dispatch.
  Launch by_lists() {
    const Shape rows = part(node_.shape, 0, -1);
    row_ = unflatten(e_.group(product(rows)), rows);
    limit_ = e_.read(node_[prim::Suppress::kOverlap], {}).low;
    const auto [first_round, last_round] = e_.rounds(ceil_divide(node_.dim(-1), threads_));
    const Variable end = e_.k.variable("end", 0);
    const Value kept_earlier = survey(equal(first_round, 0), end);
    const Variable room =
        e_.k.variable("room", e_.at.value(node_.as<prim::Suppress>().most_kept) - kept_earlier);

    // The loop is not left early: a barrier may not depend on what was read from memory.
    e_.k.loop("round", first_round, last_round, 1, [&](Value round) {
      const Value column = named("column", round * threads_ + lane_);
      const Value is_open = load_block(column, (column < end.get()) & (room.get() > 0));
      settle(column, is_open, room.get());
      const Value kept = kept_count_.load(0);
      room.set(room.get() - kept);
      e_.k.when((kept > 0) & (room.get() > 0),
                [&] { drop_later(column + threads_, end.get(), kept); });
      e_.k.barrier();
    });
    e_.may_skip();
    return e_.launch("suppress", "", 1);
  }

  /// Each block has a workgroup, and a dispatch in which it is settled. Until then it is checked
  /// against the block that was settled last. An undecided state also counts the boxes kept so far.
  Launch by_blocks() {
    const Shape grid = grid_of(node_, threads_);
    const Dim group = e_.group(product(grid));
    const Index place = unflatten(group, grid);
    row_ = part(place, 0, -1);
    limit_ = e_.read(node_[prim::Suppress::kOverlap], {}).low;
    const Value turn = e_.count_dispatch(group * threads_ + e_.at.index(lane_, threads_));
    const Value block = e_.at.value(place.back());
    const Value column = named("column", block * threads_ + lane_);
    const Value most = e_.at.value(node_.as<prim::Suppress>().most_kept);

    const Variable state = e_.k.variable("state", kDropped);
    e_.k.when((block >= turn) & (column < e_.at.value(node_.dim(-1))),
              [&] { state.set(state_of(column)); });
    const Value follows = (block >= turn) & (turn > 0);
    e_.k.when(follows, [&] {
      const Value earlier = (turn - 1) * threads_ + lane_;
      states_.store(lane_, state_of(earlier));
      boxes_.store_vec4(lane_, box_at(earlier));
    });
    e_.k.barrier();
    e_.k.when(follows & (state.get() >= kUndecided), [&] {
      const Box own = box_at(column);
      const Variable is_dropped = e_.k.variable("is_dropped", false);
      by_fours(0, threads_, [&](Value, Value earlier_state, const Box& earlier) {
        const Value is_kept = equal(earlier_state, kKept);
        state.set(state.get() + select(is_kept, 1, 0));
        when_overlapping(earlier, own, is_kept, [&] { is_dropped.set(true); });
      });
      state.set(
          select(is_dropped.get() | (state.get() - kUndecided >= most), kDropped, state.get()));
      set_state(column, state.get());
    });
    e_.k.barrier();
    settle(column, load_block(column, equal(block, turn) & (state.get() >= kUndecided)),
           most - (state.get() - kUndecided));
    e_.may_skip();
    Launch launch = e_.launch("suppress", "blocks", 1);
    launch.repeats = grid.back();
    return launch;
  }

 private:
  Index at(Value column) { return joined(row_, {e_.at.index(column, node_.dim(-1))}); }
  Value state_of(Value column) { return e_.read_result(flatten(at(column), node_.shape)).low; }

  void set_state(Value column, Value state) {
    e_.store(flatten(at(column), node_.shape), {{DType::i32, state}});
    e_.flush();
  }

  Box box_at(Value column) {
    Box box;
    for (int i = 0; i < 4; ++i)
      box[i] = e_.read(node_[prim::Suppress::kBoxes], joined(at(column), {i})).low;
    return box;
  }

  /// Calls `body` if `counts` and the boxes overlap.
  void when_overlapping(const Box& a, const Box& b, Value counts,
                        const std::function<void()>& body) {
    const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
    const Box common{max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])};
    // Most pairs do not meet, and are spared the division.
    e_.k.when(counts & (common[0] < common[2]) & (common[1] < common[3]), [&] {
      const Value either = area(a) + area(b) - area(common);
      e_.k.when((either > 0.0F) & (shader::exact_divide(area(common), either) > limit_), body);
    });
  }

  /// Visits the places of the block, with their states and boxes, up to a multiple of four. Those
  /// are loaded together, since a workgroup that runs alone has nothing to hide a load behind.
  void by_fours(Value begin, Value end,
                const std::function<void(Value, Value, const Box&)>& visit) {
    e_.k.loop("earlier", begin, end, 4, [&](Value first) {
      std::array<std::pair<Value, Box>, 4> four;
      for (int i = 0; i < 4; ++i) four[i] = {states_.load(first + i), boxes_.load_vec4(first + i)};
      for (int i = 0; i < 4; ++i) visit(first + i, four[i].first, four[i].second);
    });
  }

  /// Sets the states if this dispatch `starts` the list, and `end` past this invocation's last
  /// undecided box. Returns how many earlier dispatches have kept.
  Value survey(Value starts, const Variable& end) {
    const Variable kept = e_.k.variable("kept", 0);
    e_.k.loop("box", lane_, e_.at.value(node_.dim(-1)), threads_, [&](Value column) {
      e_.k.when(starts, [&] { set_state(column, first_state(e_, node_, at(column))); });
      const Value state = state_of(column);
      e_.k.when(equal(state, kUndecided), [&] { end.set(column + 1); });
      kept.set(kept.get() + select(equal(state, kKept), 1, 0));
    });
    return Team(e_.k, threads_, true).combine({kept.get()}, wordwise(Op::add))[0];
  }

  /// Decides the boxes that `load_block` found open. Those agree on the `room` for kept ones,
  /// which move to the front.
  void settle(Value column, Value is_open, Value room) {
    const Words bounds =
        team_.combine({select(is_open, lane_ + 1, 0), select(is_open, room, 0)}, wordwise(Op::max));
    e_.k.barrier();
    e_.k.when(is_open, [&] { find_clashes(); });
    const Box own = boxes_.load_vec4(lane_);
    const Value place = place_among_kept(is_open, bounds[0], bounds[1]);
    e_.k.when(place < threads_, [&] { boxes_.store_vec4(place, own); });
    e_.k.when(is_open, [&] { set_state(column, select(place < threads_, kKept, kDropped)); });
    e_.k.barrier();
  }

  /// Returns whether this invocation's box is undecided.
  Value load_block(Value column, Value may_be_open) {
    const Variable is_open = e_.k.variable("is_open", false);
    e_.k.when(may_be_open, [&] {
      is_open.set(state_of(column) >= kUndecided);
      boxes_.store_vec4(lane_, box_at(column));
    });
    states_.store(lane_, select(is_open.get(), kUndecided, kDropped));
    return is_open.get();
  }

  /// A bit for each earlier box of the block that would drop this invocation's, if it were kept.
  void find_clashes() {
    const Box own = boxes_.load_vec4(lane_);
    e_.k.loop("word", 0, words_, 1, [&](Value word) {
      const Variable bits = e_.k.variable("bits", 0);
      by_fours(word * 32, min(word * 32 + 32, lane_),
               [&](Value place, Value state, const Box& box) {
                 when_overlapping(box, own, equal(state, kUndecided) & (place < lane_),
                                  [&] { bits.set(bits.get() | Value(1) << place % 32); });
               });
      clashes_.store(word * threads_ + lane_, bits.get());
    });
  }

  /// How many boxes of the block are kept before this invocation's, or `threads_` if it is dropped.
  /// Only the 32 boxes of a word are taken in order, and every invocation follows them.
  Value place_among_kept(Value is_open, Value length, Value room) {
    const Variable is_free = e_.k.variable("is_free", is_open);
    const Variable place = e_.k.variable("place", threads_);
    const Variable count = e_.k.variable("count", 0);
    e_.k.barrier();
    e_.k.loop("word", 0, words_, 1, [&](Value word) {
      e_.k.when(equal(lane_ / 32, word),
                [&] { states_.store(lane_, select(is_free.get(), kUndecided, kDropped)); });
      e_.k.barrier();
      e_.k.when(word * 32 < length, [&] {
        const Variable kept = e_.k.variable("kept", 0);
        e_.k.loop("bit", 0, 32, 1, [&](Value bit) {
          const Value box = word * 32 + bit;
          const Value keeps = equal(states_.load(box), kUndecided) & (count.get() < room) &
                              equal(clashes_.load(word * threads_ + box) & kept.get(), 0);
          place.set(select(keeps & equal(box, lane_), count.get(), place.get()));
          kept.set(kept.get() | select(keeps, Value(1) << bit, 0));
          count.set(count.get() + select(keeps, 1, 0));
        });
        is_free.set(is_free.get() & equal(clashes_.load(word * threads_ + lane_) & kept.get(), 0));
      });
    });
    e_.k.when(equal(lane_, 0), [&] { kept_count_.store(0, count.get()); });
    return place.get();
  }

  void drop_later(Value begin, Value end, Value kept) {
    e_.k.loop("later", begin, end, threads_, [&](Value column) {
      e_.k.when(equal(state_of(column), kUndecided), [&] {
        const Box own = box_at(column);
        const Variable is_dropped = e_.k.variable("is_dropped", false);
        e_.k.loop("kept", 0, kept, 1, [&](Value box) {
          when_overlapping(boxes_.load_vec4(box), own, true, [&] { is_dropped.set(true); });
        });
        e_.k.when(is_dropped.get(), [&] { set_state(column, kDropped); });
      });
    });
  }

  const Node& node_;
  int threads_;  ///< and the boxes in a block
  int words_;
  Emitter e_;
  Team team_;
  Value lane_;
  Index row_;
  Value limit_;
  // Of the block.
  shader::Array boxes_;
  shader::Array states_;
  shader::Array clashes_;
  shader::Array kept_count_;
};

}  // namespace

Kernel suppress_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const int block = job.target.wide_group();
  // Any round may be the one that keeps the most, so a slice of rounds is estimated as if all were.
  const Dim in_a_round = min(node.as<prim::Suppress>().most_kept, block);
  Kernel kernel{.schedules = {{{Suppression(job).by_lists()}}},
                .flops = node.count() * in_a_round * ceil_divide(node.dim(-1), block)};

  // A dispatch for each block pays where a few lists may each keep many boxes.
  constexpr int64_t kFewKept = 512;
  constexpr int64_t kFewLists = 16;
  kernel.measure = min(node.as<prim::Suppress>().most_kept, node.dim(-1)) /
                   ceil_divide(product(part(node.shape, 0, -1)), kFewLists);
  if (provably_at_most(kernel.measure, kFewKept)) return kernel;
  const Dim invocations = product(grid_of(node, block)) * block;
  kernel.schedules.push_back(
      {{start(job, invocations), Suppression(job).by_blocks()}, invocations});
  kernel.choices = {{kFewKept, 0}, {INT64_MAX, 1}};
  return kernel;
}

}  // namespace reprise
