// Flash attention on cooperative matrices. Each subgroup takes one matrix's rows of queries through
// all the keys. Its scores pass through workgroup memory, where each invocation takes part of one
// row for the online softmax, and return as weights in f16, or split for bf16x3.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kernels/attention/flash_attention.h"
#include "kernels/attention/online_softmax.h"
#include "kernels/codegen/matrix_tile.h"
#include "kernels/codegen/team.h"
#include "shader/math.h"

namespace reprise {
namespace {

using shader::Op;
using shader::Type;
using shader::Variable;
using shader::Vec4;

struct Blocking {
  MatrixUnit unit;
  MatrixType type;
  int subgroups;
  int keys;
  int head;   ///< padded to whole matrices
  int value;  ///< likewise

  int threads() const { return subgroups * unit.subgroup; }
  int queries() const { return subgroups * unit.rows; }
  int parts() const { return unit.subgroup / unit.rows; }  ///< invocations that share a query
  int own_keys() const { return keys / parts(); }
  MatrixTile query_tile() const { return {type, queries(), head}; }
  MatrixTile key_tile() const { return {type, keys, head}; }
  MatrixTile value_tile() const { return {type, keys, value}; }
  MatrixTile weight_tile() const { return {type, unit.rows, keys}; }
  int score_pitch() const { return keys / 4 | 1; }
  /// Each subgroup's scores, weights and results follow the values.
  int scratch() const { return key_tile().vec4s() + value_tile().vec4s(); }
  /// The queries pass through the same place. Split ones need all the room, and go before the keys.
  int query_start() const { return type == MatrixType::bf16 ? 0 : scratch(); }
  int vec4s() const {
    return std::max(query_start() + query_tile().vec4s(), scratch() + queries() * score_pitch());
  }
  int shared_bytes() const { return 16 * vec4s() + 4 * queries(); }
  /// Roughly: the queries, results and scores of a subgroup, a prefetched block with its addresses,
  /// and the rest. It is fitted to Mesa's compiler for RDNA 3.
  int registers(const Core& core) const {
    const int matrices =
        unit.rows * (head * core.operand_copies / 2 + value + keys) / unit.subgroup;
    return matrices + keys * (head + value) / threads() + own_keys() + 24;
  }
};

class CooperativeMatrixAttention {
 public:
  CooperativeMatrixAttention(const Job& job, const Blocking& blocking)
      : job_(job),
        node_(*job.anchor),
        b_(blocking),
        unit_(blocking.unit),
        e_(job, blocking.threads()) {
    use_matrix_unit(e_, job.target.limits, blocking.type);
  }

  Launch build() {
    place_workgroup();
    place_invocation();
    all_ = reach_of_block(e_, node_, batch_, first_query_, b_.queries());
    own_ = reach_of(e_, node_, joined(batch_, {query_.index}));

    const Value begin = all_.begin / b_.keys * b_.keys;
    load_queries_and_block(begin);

    const OnlineSoftmax softmax(e_.k);
    e_.k.loop("first_key", begin, all_.end, b_.keys, [&](Value first_key) {
      const Value next = first_key + b_.keys;
      e_.k.start_loads([&] {
        fetch(Attention::kKey, b_.key_tile(), next);
        fetch(Attention::kValue, b_.value_tile(), next);
      });
      e_.k.barrier();
      store_scores();
      store_weights(first_key, softmax);
      accumulate();
      e_.k.barrier();
      store_block(next);
    });
    e_.k.barrier();
    write(across_parts(Op::add, softmax.running_sum()));
    e_.may_skip();
    return e_.launch("attention",
                     cat(b_.type == MatrixType::f16 ? 'm' : 'b', b_.queries(), 'x', b_.keys),
                     0.5 / b_.queries());
  }

 private:
  using Operand = OperandOf<Attention>;

  Dim key_count() const { return node_[Attention::kKey]->dim(-1); }

  /// Later queries mostly see more keys. Starting those of all heads first leaves no long tail.
  void place_workgroup() {
    const Dim blocks = ceil_divide(node_.dim(-2), b_.queries());
    const Shape batch = part(node_.shape, 0, -2);
    const bool by_length = is_bounded(node_) && !batch.empty();
    Shape grid = joined(batch, {blocks});
    if (by_length) std::swap(grid.back(), grid[batch.size() - 1]);
    Index cell = unflatten(e_.group(product(grid)), grid);
    if (by_length) std::swap(cell.back(), cell[batch.size() - 1]);
    batch_ = part(cell, 0, -1);
    const Value block = e_.at.value(cell.back());
    first_query_ =
        named("first_query", (by_length ? e_.at.value(blocks) - 1 - block : block) * b_.queries());
  }

  void place_invocation() {
    memory_ = e_.k.shared("blocks", Type::u32, int64_t{4} * b_.vec4s());
    rescales_ = e_.k.shared("rescales", Type::f32, b_.queries());
    subgroup_ = named("subgroup", e_.k.local_index() / unit_.subgroup);
    row_ = named("row", e_.k.local_index() % unit_.rows);
    part_ = named("part", e_.k.local_index() / unit_.rows % b_.parts());
    region_ = named("region", subgroup_ * (unit_.rows * b_.score_pitch()) + b_.scratch());
    query_ =
        e_.at.masked(first_query_ + subgroup_ * unit_.rows + row_, node_.dim(-2), b_.queries());
    for (int n = 0; n < b_.value; n += unit_.columns)
      results_.push_back(e_.k.matrix_of_sums("result"));
  }

  /// Zeros stand for the features past the head, and for the values that no query here sees.
  std::vector<Vec4> fetch(Operand operand, const MatrixTile& shared_tile, Value first) {
    const Tensor x =
        b_.type == MatrixType::bf16 ? split_or_whole(job_, node_[operand]) : node_[operand];
    const bool transposed = operand == Attention::kKey;
    const Dim extent = x->dim(transposed ? -1 : -2);
    const bool has_unseen = is_bounded(node_) || !provably_multiple(extent, b_.keys);
    return shared_tile.fetch(e_, [&](Value offset, Value octet) {
      const Dim line = e_.at.index(min(first + offset, e_.at.value(extent - 1)), extent);
      const Value counts =
          operand == Attention::kValue && has_unseen ? all_.has(first + offset) : Value(true);
      std::vector<Value> values;
      for (const MaskedIndex& feature :
           e_.at.run(octet, 8, x->dim(transposed ? -2 : -1), shared_tile.width)) {
        const Index index =
            joined(batch_, transposed ? Index{feature.index, line} : Index{line, feature.index});
        values.push_back(
            select(feature.inside & counts, e_.read(x, index), shader::number(x->type, {})).low);
      }
      return values;
    });
  }

  void load_queries_and_block(Value first_key) {
    const MatrixTile tile = b_.query_tile();
    const bool together = b_.query_start() >= b_.scratch();
    const auto queries = fetch(Attention::kQuery, tile, first_query_);
    if (together) store_block(first_key);
    tile.store(e_, memory_, b_.query_start(), queries);
    e_.k.barrier();
    for (int k = 0; k < b_.head; k += unit_.depth) {
      const Value vec4 = tile.at(subgroup_ * unit_.rows, k) + b_.query_start();
      queries_.push_back(tile.load(memory_, Type::left_matrix, vec4, false));
    }
    if (together) return;
    e_.k.barrier();
    store_block(first_key);
  }

  void store_block(Value first_key) {
    const auto keys = fetch(Attention::kKey, b_.key_tile(), first_key);
    const auto values = fetch(Attention::kValue, b_.value_tile(), first_key);
    b_.key_tile().store(e_, memory_, 0, keys);
    b_.value_tile().store(e_, memory_, b_.key_tile().vec4s(), values);
  }

  void store_scores() {
    const MatrixTile keys = b_.key_tile();
    std::vector<Value> dots;
    for (int n = 0; n < b_.keys; n += unit_.columns) {
      Value sums = e_.k.matrix_of_sums("dots").get();
      for (int k = 0; k < b_.head; k += unit_.depth) {
        sums = multiply_parts(queries_[k / unit_.depth],
                              keys.load(memory_, Type::right_matrix, keys.at(n, k), true), sums);
      }
      dots.push_back(named("dots", sums));
    }
    for (size_t i = 0; i < dots.size(); ++i)
      memory_.store_matrix(region_ + i * unit_.columns / 4, b_.score_pitch(), dots[i]);
    e_.k.subgroup_barrier();
  }

  /// Vec4 `i` of this invocation's part of its row of the f32 matrices in its subgroup's region.
  Vec4 own_vec4(int i) {
    return load_reals(memory_, region_ + row_ * b_.score_pitch() + part_ * (b_.own_keys() / 4) + i);
  }

  /// Combines a value over the invocations that share a query. All of the subgroup have come this
  /// far when it returns.
  Value across_parts(Op op, Value own) {
    const Value all = Team(e_.k, {b_.parts(), unit_.rows}).combine({own}, wordwise(op))[0];
    e_.k.subgroup_barrier();
    return all;
  }

  void store_weights(Value first_key, const OnlineSoftmax& softmax) {
    std::vector<Value> scores;
    std::vector<Value> seen;
    for (int i = 0; i < b_.own_keys() / 4; ++i) {
      const Value vec4 = first_key / 4 + part_ * (b_.own_keys() / 4) + i;
      const MaskedIndex4 keys = e_.at.masked4(vec4, key_count(), b_.keys);
      const Vec4 dots = own_vec4(i);
      for (int j = 0; j < 4; ++j) {
        const Index index = joined(batch_, {query_.index, keys[j].index});
        const Value score = e_.read(node_[Attention::kLogits], index, node_[Attention::kScores],
                                    {DType::f32, dots[j]})
                                .low;
        seen.push_back(is_bounded(node_) ? own_.has(vec4 * 4 + j) : keys[j].inside);
        scores.push_back(score);
      }
    }
    const Value block_max = across_parts(Op::max, OnlineSoftmax::max_of(scores, seen));
    const OnlineSoftmax::Step step = softmax.advance(scores, seen, block_max);
    const MatrixTile tile = b_.weight_tile();
    const Value first = region_ + tile.at(row_, part_ * b_.own_keys());
    for (size_t i = 0; i < scores.size(); i += 8) {
      const std::vector<Vec4> parts = tile.pack(std::span(step.weights).subspan(i), true);
      for (size_t n = 0; n < parts.size(); ++n)
        memory_.store_vec4(first + (i / 8 + n * tile.pieces()), parts[n]);
    }
    e_.k.when(equal(part_, 0),
              [&] { rescales_.store(subgroup_ * unit_.rows + row_, step.rescale); });
    e_.k.subgroup_barrier();
  }

  void accumulate() {
    // With a pitch of zero, every column is the same.
    const Value rescale =
        rescales_.load_matrix(Type::sum_matrix, subgroup_ * (unit_.rows / 4), 0, true);
    for (const Variable& result : results_) result.set(result.get() * rescale);
    // See `kLongestBf16x3Sum`.
    const bool from_zero = b_.type == MatrixType::bf16;
    // Mesa's compiler for RDNA 3 spills unless each product goes back into its variable.
    std::vector<Variable> sums = results_;
    if (from_zero) std::ranges::generate(sums, [&] { return e_.k.matrix_of_sums("more"); });
    const MatrixTile values = b_.value_tile();
    for (int k = 0; k < b_.keys; k += unit_.depth) {
      const MatrixParts weights =
          b_.weight_tile().load(memory_, Type::left_matrix, region_ + k / 8, false);
      for (size_t n = 0; n < sums.size(); ++n) {
        const Value vec4 = values.at(k, n * unit_.columns) + b_.key_tile().vec4s();
        const MatrixParts block = values.load(memory_, Type::right_matrix, vec4, false);
        sums[n].set(multiply_parts(weights, block, sums[n].get()));
      }
    }
    for (size_t n = 0; from_zero && n < sums.size(); ++n)
      results_[n].set(results_[n].get() + sums[n].get());
  }

  /// The results go the scores' way, as many features at a time as a block has keys.
  void write(Value total) {
    const Value scale = named("scale", shader::exact_divide(1.0, total));
    const Value zeroed = is_zeroed(node_, total);
    for (int first = 0; first < b_.value; first += b_.keys) {
      for (int n = first; n < std::min(first + b_.keys, b_.value); n += unit_.columns)
        memory_.store_matrix(region_ + (n - first) / 4, b_.score_pitch(),
                             results_[n / unit_.columns].get());
      e_.k.subgroup_barrier();
      for (int i = 0; i < b_.own_keys() / 4; ++i) {
        Vec4 values = own_vec4(i);
        for (Value& value : values) value = select(zeroed, 0.0, value * scale);
        const Value vec4 = part_ * (b_.own_keys() / 4) + (first / 4 + i);
        e_.write(joined(batch_, {query_.index}), e_.at.masked4(vec4, node_.dim(-1), b_.keys),
                 values, query_.inside);
      }
      e_.k.subgroup_barrier();
    }
  }

  const Job& job_;
  const Node& node_;
  Blocking b_;
  MatrixUnit unit_;
  Emitter e_;
  Index batch_;
  Value first_query_;
  Value subgroup_;
  Value row_;
  Value part_;
  Value region_;  ///< the subgroup's
  MaskedIndex query_;
  Reach all_;  ///< of the workgroup's queries together
  Reach own_;
  shader::Array memory_;
  shader::Array rescales_;
  std::vector<MatrixParts> queries_;
  std::vector<Variable> results_;
};

}  // namespace

std::optional<Launch> cooperative_matrix_attention(const Job& job, int subgroups) {
  const Node& node = *job.anchor;
  const Limits& limits = job.target.limits;
  const auto is_half = [&](Tensor x) { return may_be_halves(job, x); };
  // Rounding the weights costs less than rounding the result does.
  const bool rounds = node.type == DType::f16 || is_half(job.root);
  const bool in_halves = rounds && is_half(node[Attention::kQuery]) &&
                         is_half(node[Attention::kKey]) && is_half(node[Attention::kValue]);
  // With few queries, splitting the keys and values takes longer than multiplying them in f32.
  const bool splits = subgroups >= 4 && prefers_bf16x3(job.target);
  if ((!in_halves && !splits) || provably_at_most(node.dim(-2), 15)) return std::nullopt;
  const auto padded = [](Dim size, int step) {
    return static_cast<int>(round_up(size.constant(), step));
  };
  Blocking b{limits.matrix,
             in_halves ? MatrixType::f16 : MatrixType::bf16,
             subgroups,
             job.target.device.unroll ? 64 : 16,
             padded(node[Attention::kQuery]->dim(-1), limits.matrix.depth),
             padded(node.dim(-1), limits.matrix.columns)};
  const Core& core = job.target.device.core;
  const auto fits = [&] {
    return b.shared_bytes() <= limits.workgroup_bytes && b.registers(core) <= core.thread_registers;
  };
  while (!fits() && b.keys > 16) b.keys /= 2;
  while (b.registers(core) > core.thread_registers && b.subgroups < 8) b.subgroups *= 2;
  if (!fits() || b.own_keys() % 8 != 0 || b.threads() > limits.workgroup_threads)
    return std::nullopt;
  return CooperativeMatrixAttention(job, b).build();
}

}  // namespace reprise
