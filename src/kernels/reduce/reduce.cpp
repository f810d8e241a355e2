// Reductions of the last axis, which is all that Reduce*, ArgMax and pooling need.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ir/order.h"
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"

namespace reprise {
namespace {

constexpr int64_t kLongestUnrolled = 27;
constexpr uint32_t kNowhere = ~0U;

/// A reduction's running state as words: the value's one or two, then its position if that is
/// sought.
class Reducer {
 public:
  Reducer(shader::Builder& k, const Node& node) : k_(k), node_(node), type_(node.inputs[0]->type) {}

  bool finds() const { return node_.as<prim::Reduce>().finds_position(); }

  Words state(const Number& value, Value position) const {
    Words words{value.low};
    if (bits(type_) == 64) words.push_back(value.high);
    if (finds()) words.push_back(position);
    return words;
  }

  Words identity() const {
    return state(shader::number(type_, identity_of(operation(), type_)), kNowhere);
  }

  Words combine(const Words& a, const Words& b) const {
    if (!finds()) return state(apply(k_, operation(), value(a), value(b)), {});
    const bool least = operation() == ScalarOp::min;
    const Value better = apply(k_, ScalarOp::less, value(least ? b : a), value(least ? a : b)).low;
    const Value earlier =
        apply(k_, ScalarOp::equal, value(a), value(b)).low & (b.back() < a.back());
    return choose(better | earlier, b, a);
  }

  Number result(const Words& words, Value width) const {
    if (finds())
      return shader::from_index(node_.type, select(equal(words.back(), kNowhere), 0, words.back()));
    if (node_.as<prim::Reduce>().reduction != Reduction::mean) return value(words);
    return apply(k_, ScalarOp::divide, value(words),
                 shader::from_index(is_float(type_) ? DType::f32 : type_, width));
  }

  static Words choose(Value condition, Words a, const Words& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = select(condition, a[i], b[i]);
    return a;
  }

 private:
  Number value(const Words& words) const {
    return {type_, words[0], bits(type_) == 64 ? words[1] : Value()};
  }

  ScalarOp operation() const { return operation_of(node_.as<prim::Reduce>().reduction); }

  shader::Builder& k_;
  const Node& node_;
  DType type_;
};

struct Plan {
  bool along_rows;  ///< the reduced axis is the one that is contiguous in memory
  bool unrolled;
  int team;
  int outputs;  ///< for each team
};

Plan choose_plan(const Job& job) {
  const Tensor x = job.anchor->inputs[0];
  const Dim width = x->dim(-1);
  const Dim count = job.root->count();
  Plan plan{.along_rows = true,
            .unrolled = width.is_constant() && width.hint() <= kLongestUnrolled};
  for (int axis = x->rank() - 2; axis >= 0; --axis) {
    if (x->dim(axis) == 1) continue;
    plan.along_rows = runs_along(job, x, -1, axis);
    break;
  }
  const bool one_word = bits(x->type) < 64 && bits(job.anchor->type) < 64;
  plan.outputs = !plan.along_rows && one_word && provably_multiple(count, 4) ? 4 : 1;
  const int64_t share =
      width.is_constant() ? ceil_divide(width.hint(), plan.along_rows ? 8 : 4) : 128;
  const int64_t teams = std::max<int64_t>(count.range().low / plan.outputs, 1);
  const int64_t to_fill_device =
      ceil_divide(job.target.device.saturation().streaming_threads, teams);
  const int64_t wanted =
      std::min(share, plan.along_rows ? std::max<int64_t>(to_fill_device, 32) : to_fill_device);
  plan.team =
      plan.unrolled ? 1 : power_of_two(wanted, 1, plan.along_rows ? job.target.wide_group() : 64);
  return plan;
}

}  // namespace

Kernel reduce_kernel(const Job& job) {
  const Tensor x = job.anchor->inputs[0];
  const Dim width = x->dim(-1);
  const Plan plan = choose_plan(job);
  Emitter e(job, job.target.wide_group());
  Team team(e.k, plan.team, plan.along_rows);
  const Reducer reducer(e.k, *job.anchor);

  const Dim blocks = job.root->count() / plan.outputs;
  const Value first_team = e.at.value(e.group(ceil_divide(blocks, team.teams()))) * team.teams();
  const MaskedIndex block =
      e.at.masked(named("block", first_team + team.team()), blocks, team.teams());
  std::vector<Index> rows(plan.outputs);
  for (int i = 0; i < plan.outputs; ++i)
    rows[i] = unflatten(block.index * plan.outputs + i, part(x->shape, 0, -1));

  const auto including = [&](const Words& state, const Index& row, const MaskedIndex& column) {
    Number element = e.read(x, joined(row, {column.index}));
    element.low = fenced(element.low);
    const Words next = reducer.state(element, e.at.value(column.index));
    return Reducer::choose(column.inside, reducer.combine(state, next), state);
  };
  std::vector<Words> states(plan.outputs, reducer.identity());
  if (plan.unrolled) {
    for (int64_t column = 0; column < width.hint(); ++column) {
      for (int i = 0; i < plan.outputs; ++i) states[i] = including(states[i], rows[i], {column});
    }
  } else {
    std::vector<std::vector<shader::Variable>> running(plan.outputs);
    for (auto& variables : running) {
      for (const Value word : reducer.identity())
        variables.push_back(e.k.variable("running", word));
    }
    const auto current = [&](int i) {
      Words words;
      for (const shader::Variable& variable : running[i]) words.push_back(variable.get());
      return words;
    };
    e.k.loop("vector_index", team.member(), e.at.value(ceil_divide(width, 4)), team.size(),
             [&](Value vec4) {
               for (int i = 0; i < plan.outputs; ++i) {
                 Words state = current(i);
                 for (const MaskedIndex& column : e.at.masked4(vec4, width, 4))
                   state = including(state, rows[i], column);
                 for (size_t n = 0; n < state.size(); ++n) running[i][n].set(state[n]);
               }
             });
    for (int i = 0; i < plan.outputs; ++i) {
      states[i] = team.combine(
          current(i), [&](const Words& a, const Words& b) { return reducer.combine(a, b); });
    }
  }

  e.k.when(block.inside & equal(team.member(), 0), [&] {
    std::vector<Number> results(plan.outputs);
    for (int i = 0; i < plan.outputs; ++i)
      results[i] = e.finish(joined(rows[i], {0}), reducer.result(states[i], e.at.value(width)));
    e.store(block.index * plan.outputs, results);
    e.flush();
  });
  return {.schedules = {{{e.launch("reduce", cat(plan.along_rows ? "rows/" : "columns/", plan.team),
                                   1)}}},
          .flops = x->count()};
}

}  // namespace reprise
