// Linear attention. The columns of a head's state do not affect each other, so a team of
// invocations keeps one in its registers and takes it through the tokens.
#include "base/arithmetic.h"
#include "base/text.h"
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"

namespace reprise {
namespace {

using prim::LinearAttention;

constexpr int kThreads = 128;
constexpr int kRowsOfMember = 16;
/// So many neighbouring invocations have neighbouring columns, and their loads coalesce.
constexpr int kAdjacentColumns = 4;

class Columns {
 public:
  explicit Columns(const Job& job)
      : node_(*job.anchor),
        key_size_(node_[LinearAttention::kKey]->dim(-1).constant()),
        tokens_(node_[LinearAttention::kKey]->dim(-2)),
        e_(job, kThreads),
        team_(e_.k,
              {power_of_two(ceil_divide(key_size_, kRowsOfMember), 1, kThreads / kAdjacentColumns),
               kAdjacentColumns}) {}

  Launch build() {
    const Shape grid =
        joined(part(node_.shape, 0, -2), {ceil_divide(node_.dim(-1), team_.teams())});
    const Index cell = unflatten(e_.group(product(grid)), grid);
    head_ = part(cell, 0, -1);
    column_ = e_.at.masked(named("column", e_.at.value(cell.back()) * team_.teams() + team_.team()),
                           node_.dim(-1), team_.teams());
    const auto [first, end] = e_.rounds(tokens_);
    load_state(equal(first, 0));
    e_.k.loop("token", first, end, 1, [&](Value number) {
      const Dim token = e_.at.index(number, tokens_);
      absorb(token);
      answer(token);
    });
    for (size_t i = 0; i < rows_.size(); ++i) {
      e_.store(offset(rows_[i].index), {{DType::f32, state_[i].get()}},
               rows_[i].inside & column_.inside);
    }
    return e_.launch("linear_attention", cat(rows_.size(), '/', team_.size()), 0.5);
  }

 private:
  Dim offset(Dim row) const { return flatten(joined(head_, {row, column_.index}), node_.shape); }

  Value read(OperandOf<LinearAttention> operand, const Index& within_head) {
    return e_.read(node_[operand], joined(head_, within_head)).low;
  }

  /// A later slice of the tokens goes on from what the one before has stored.
  void load_state(Value is_first_slice) {
    const int64_t step = int64_t{4} * team_.size();
    for (int64_t first = 0; first < key_size_; first += step) {
      for (const MaskedIndex& row :
           e_.at.masked4(team_.member() + first / 4, key_size_, round_up(key_size_, step))) {
        rows_.push_back(row);
        state_.push_back(
            e_.k.variable("state", read(LinearAttention::kState, {row.index, column_.index})));
      }
    }
    e_.k.when(~is_first_slice, [&] {
      for (size_t i = 0; i < rows_.size(); ++i)
        state_[i].set(e_.read_result(offset(rows_[i].index)).low);
    });
  }

  /// The product of the column with the vector at `place` of `operand`.
  Value dot(OperandOf<LinearAttention> operand, const Index& place) {
    Value sum = 0.0;
    for (size_t i = 0; i < rows_.size(); ++i) {
      const Value element = read(operand, joined(place, {rows_[i].index}));
      sum = select(rows_[i].inside, fma(element, state_[i].get(), sum), sum);
    }
    sum = team_.combine({sum}, wordwise(shader::Op::add))[0];
    if (team_.size() > 1 && !team_.only_shuffles()) e_.k.barrier();
    return sum;
  }

  void absorb(Dim token) {
    for (size_t i = 0; i < rows_.size(); ++i)
      state_[i].set(state_[i].get() * read(LinearAttention::kDecay, {token, rows_[i].index}));
    Value update = read(LinearAttention::kValue, {token, column_.index});
    if (node_.has(LinearAttention::kRate)) {
      const Value rate = read(LinearAttention::kRate, {token});
      update = (update - dot(LinearAttention::kKey, {token})) * rate;
    }
    for (size_t i = 0; i < rows_.size(); ++i)
      state_[i].set(
          fma(read(LinearAttention::kKey, {token, rows_[i].index}), update, state_[i].get()));
  }

  void answer(Dim token) {
    const auto answer_one = [&](Dim query) {
      e_.store(offset(query * tokens_ + token + key_size_),
               {{DType::f32, dot(LinearAttention::kQuery, {query, token})}},
               column_.inside & equal(team_.member(), 0));
      e_.flush();
    };
    const Dim queries = node_[LinearAttention::kQuery]->dim(-3);
    if (queries == 1) return answer_one(0);
    e_.k.loop("query", 0, e_.at.value(queries), 1,
              [&](Value query) { answer_one(e_.at.index(query, queries)); });
  }

  const Node& node_;
  int64_t key_size_;
  Dim tokens_;
  Emitter e_;
  Team team_;
  Index head_;
  MaskedIndex column_;
  std::vector<MaskedIndex> rows_;  ///< this member's
  std::vector<shader::Variable> state_;
};

}  // namespace

Kernel linear_attention_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const Dim queries = node[LinearAttention::kQuery]->dim(-3);
  return {.schedules = {{{Columns(job).build()}}},
          .flops = node[LinearAttention::kKey]->count() * node.dim(-1) * (queries * 2 + 5)};
}

}  // namespace reprise
