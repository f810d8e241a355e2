// Flash attention. A workgroup takes a block of queries through all the keys, a block at a time,
// with an online softmax, so the scores never leave it.
#include "kernels/attention/flash_attention.h"

#include <algorithm>
#include <cfloat>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/platform.h"
#include "kernels/attention/online_softmax.h"
#include "kernels/codegen/team.h"
#include "kernels/codegen/tile_loader.h"
#include "shader/math.h"

namespace reprise {
namespace {

using shader::Array;
using shader::Op;
using shader::Variable;
using shader::Vec4;

/// An invocation has `rows` queries. With each it has four keys, and some vec4s of the result.
struct Blocking {
  int key_threads;
  int query_threads;
  int rows;
  int head_vec4s;
  int value_vec4s;
  /// To save registers, blocks go straight to workgroup memory, and no loop is unrolled.
  bool is_lean = false;
  /// Workgroups that compute the same scores, each for `value_vec4s` of the result's features.
  int slices = 1;

  int threads() const { return key_threads * query_threads; }
  int queries() const { return query_threads * rows; }
  int keys() const { return key_threads * 4; }
  int pitch() const { return std::max(head_vec4s, value_vec4s) | 1; }
  int result_vec4s() const { return static_cast<int>(ceil_divide(value_vec4s, key_threads)); }
  /// Roughly: the results, a prefetched block, the scores with their operands, and addresses.
  int registers() const {
    const int prefetched = is_lean ? 0 : 4 * keys() * std::max(head_vec4s, value_vec4s) / threads();
    return 4 * rows * result_vec4s() + prefetched + 16 * rows + 56;
  }
  int shared_bytes() const {
    return 16 * ((queries() + keys()) * pitch() + queries() * (key_threads + 1) + threads());
  }
};

class FlashAttention {
 public:
  FlashAttention(const Job& job, const Blocking& blocking)
      : node_(*job.anchor),
        b_(blocking),
        e_(job, blocking.threads()),
        team_(e_.k, {b_.key_threads, 2}),
        unroll_(job.target.device.unroll && !blocking.is_lean) {}

  Launch build() {
    const Shape grid =
        joined(part(node_.shape, 0, -2), {ceil_divide(node_.dim(-2), b_.queries()), b_.slices});
    const Index cell = unflatten(e_.group(product(grid)), grid);
    batch_ = part(cell, 0, -2);
    first_query_ = named("first_query", e_.at.value(cell[cell.size() - 2]) * b_.queries());
    first_vec4_ = e_.at.value(cell.back()) * b_.value_vec4s;
    const Value thread = e_.k.local_index();
    column_ = named("thread_column", thread / 2 % b_.key_threads);
    row_ = named("thread_row", thread / 2 / b_.key_threads * 2 + thread % 2);
    declare();
    find_reach();

    const auto queries = fetch(Attention::kQuery, first_query_);
    const auto keys = fetch(Attention::kKey, all_.begin);
    store(queries);
    store(keys);
    e_.k.barrier();
    e_.k.loop("first_key", all_.begin, all_.end, b_.keys(),
              [&](Value first_key) { step(first_key); });
    write();
    e_.may_skip();
    return e_.launch("attention", cat(b_.queries(), 'x', b_.keys()), 1.0 / b_.queries());
  }

 private:
  using Operand = OperandOf<Attention>;

  Dim key_count() const { return node_[Attention::kKey]->dim(-1); }
  int result_vec4s() const { return b_.result_vec4s(); }
  MaskedIndex query(int i) {
    return e_.at.masked(first_query_ + row_ + i * b_.query_threads, node_.dim(-2), b_.queries());
  }

  /// Of this workgroup's slice. Without slices, the vec4s come in whole blocks of `step` features.
  MaskedIndex4 result_features(Value vec4, int step) {
    return e_.at.masked4(first_vec4_ + vec4, node_.dim(-1),
                         b_.slices > 1 ? 4 * b_.value_vec4s * b_.slices : step);
  }

  void declare() {
    const auto vec4s = [&](const char* name, int count) {
      return e_.k.shared(name, shader::Type::f32, int64_t{4} * count);
    };
    queries_ = vec4s("queries", b_.queries() * b_.pitch());
    block_ = vec4s("keys_or_values", b_.keys() * b_.pitch());
    weights_ = vec4s("weights", b_.queries() * (b_.key_threads + 1));
    for (int i = 0; i < b_.rows; ++i) {
      softmaxes_.emplace_back(e_.k);
      for (int n = 0; n < result_vec4s() * 4; ++n) results_.push_back(e_.k.variable("result", 0.0));
    }
  }

  void find_reach() {
    all_ = reach_of_block(e_, node_, batch_, first_query_, b_.queries());
    if (!is_bounded(node_)) return;
    for (int i = 0; i < b_.rows; ++i)
      reaches_.push_back(reach_of(e_, node_, joined(batch_, {query(i).index})));
  }

  TileLoader loader(Operand operand) const {
    return {operand == Attention::kQuery ? b_.queries() : b_.keys(),
            operand == Attention::kValue ? b_.value_vec4s : b_.head_vec4s, b_.pitch(),
            TileLoader::Order::linear};
  }

  /// What reads a block of an operand, with zeros outside it.
  TileLoader::Source reader(Operand operand, Value first) {
    const Tensor x = node_[operand];
    const bool transposed = operand == Attention::kKey;
    return [=, this](Value offset, Value vec4) {
      const Value position = first + offset;
      const Dim extent = x->dim(transposed ? -1 : -2);
      const Value last = e_.at.value(extent - 1);
      const Dim line = e_.at.index(min(position, last), extent);
      const MaskedIndex4 features = operand == Attention::kValue
                                        ? result_features(vec4, 4)
                                        : e_.at.masked4(vec4, x->dim(transposed ? -2 : -1), 4);
      const Value counts = operand == Attention::kValue &&
                                   (is_bounded(node_) || !provably_multiple(extent, b_.keys()))
                               ? position < all_.end
                               : Value(true);
      Vec4 values;
      for (size_t lane = 0; lane < 4; ++lane) {
        const Dim feature = features[lane].index;
        const Index index =
            joined(batch_, transposed ? Index{feature, line} : Index{line, feature});
        const Value value = e_.read(x, index).low;
        values[lane] = select(features[lane].inside & counts, value, 0.0);
      }
      return values;
    };
  }

  struct Block {
    Operand operand;
    Value first;
    std::vector<Vec4> prefetched;  ///< this invocation's share
  };

  Block fetch(Operand operand, Value first) {
    if (b_.is_lean) return {operand, first};
    return {operand, first, loader(operand).fetch(e_.k, reader(operand, first))};
  }

  void store(const Block& block) {
    const Array& memory = block.operand == Attention::kQuery ? queries_ : block_;
    if (!b_.is_lean) return loader(block.operand).store(e_.k, memory, 0, block.prefetched);
    loader(block.operand).copy(e_.k, memory, reader(block.operand, block.first));
  }

  void repeat(int count, const std::function<void(Value)>& body) {
    if (!unroll_ || count > 16) return e_.k.loop("part", 0, count, 1, body);
    for (int i = 0; i < count; ++i) body(i);
  }

  /// For each of this invocation's queries, its four scores, and whether it sees their keys.
  std::vector<Vec4> scores(Value first_key, std::vector<Vec4>& seen) {
    std::vector<Variable> dots;
    dots.reserve(static_cast<size_t>(b_.rows) * 4);
    for (int i = 0; i < b_.rows * 4; ++i) dots.push_back(e_.k.variable("dot", 0.0));
    repeat(b_.head_vec4s, [&](Value vec4) {
      std::array<Vec4, 4> keys;
      for (int j = 0; j < 4; ++j)
        keys[j] = block_.load_vec4(column_ * b_.pitch() + (vec4 + j * b_.key_threads * b_.pitch()));
      for (int i = 0; i < b_.rows; ++i) {
        const Vec4 q =
            queries_.load_vec4(row_ * b_.pitch() + (vec4 + i * b_.query_threads * b_.pitch()));
        for (int n = 0; n < 16; ++n)
          dots[i * 4 + n % 4].set(fma(q[n / 4], keys[n % 4][n / 4], dots[i * 4 + n % 4].get()));
      }
    });
    std::vector<Vec4> result(b_.rows);
    for (int j = 0; j < 4; ++j) {
      const Value position = first_key + column_ + j * b_.key_threads;
      // Blocks that start where the queries' reach does can pass the end of any number of keys.
      const MaskedIndex key =
          is_bounded(node_)
              ? MaskedIndex{e_.at.index(min(position, e_.at.value(key_count() - 1)), key_count())}
              : e_.at.masked(position, key_count(), b_.keys());
      for (int i = 0; i < b_.rows; ++i) {
        const Index index = joined(batch_, {query(i).index, key.index});
        result[i][j] = e_.read(node_[Attention::kLogits], index, node_[Attention::kScores],
                               {DType::f32, dots[i * 4 + j].get()})
                           .low;
        seen[i][j] = is_bounded(node_) ? reaches_[i].has(position) : key.inside;
        if (is_bounded(node_)) result[i][j] = select(seen[i][j], result[i][j], -FLT_MAX);
      }
    }
    return result;
  }

  Value weights_of(int i) const { return (row_ + i * b_.query_threads) * (b_.key_threads + 1); }

  /// The keys are in `block_` on entry, and the next ones on exit.
  void step(Value first_key) {
    const auto values = fetch(Attention::kValue, first_key);
    std::vector<Vec4> seen(b_.rows);
    const std::vector<Vec4> score = scores(first_key, seen);
    Words highest(b_.rows);
    // A key past the end repeats the last one, so it cannot raise the max.
    for (int i = 0; i < b_.rows; ++i)
      highest[i] = max(max(score[i][0], score[i][1]), max(score[i][2], score[i][3]));
    highest = team_.combine(highest, wordwise(Op::max));
    // The values take the keys' place. An exchange through memory has waited already.
    if (team_.only_shuffles()) e_.k.barrier();
    store(values);

    for (int i = 0; i < b_.rows; ++i) {
      const auto [weights, rescale] = softmaxes_[i].advance(score[i], seen[i], highest[i]);
      weights_.store_vec4(weights_of(i) + column_,
                          {weights[0], weights[1], weights[2], weights[3]});
      for (int n = 0; n < result_vec4s() * 4; ++n) result(i, n).set(result(i, n).get() * rescale);
    }
    const auto next_keys = fetch(Attention::kKey, first_key + b_.keys());
    e_.k.barrier();
    accumulate();
    e_.k.barrier();
    store(next_keys);
    e_.k.barrier();
  }

  const Variable& result(int row, int n) const { return results_[row * result_vec4s() * 4 + n]; }

  /// Adds one key's value to each query's results.
  void add_value(Value key, int vec4, const std::function<Value(int)>& weight_of) {
    Value feature = column_ + vec4 * b_.key_threads;
    if (b_.value_vec4s % b_.key_threads != 0) feature = min(feature, b_.value_vec4s - 1);
    const Vec4 value = block_.load_vec4(feature + key * b_.pitch());
    for (int m = 0; m < b_.rows * 4; ++m) {
      const Variable& sum = result(m / 4, vec4 * 4 + m % 4);
      sum.set(fma(weight_of(m / 4), value[m % 4], sum.get()));
    }
  }

  void accumulate() {
    // Compilers start all the loads of a turn first, so a long head takes one key at a time.
    if (b_.is_lean && b_.rows == 1 && result_vec4s() > 4) {
      return e_.k.loop("key", 0, b_.keys(), 1, [&](Value key) {
        const Value weight =
            weights_.load((weights_of(0) + key % b_.key_threads) * 4 + key / b_.key_threads);
        for (int vec4 = 0; vec4 < result_vec4s(); ++vec4)
          add_value(key, vec4, [&](int) { return weight; });
      });
    }
    repeat(b_.key_threads, [&](Value t) {
      std::vector<Vec4> weight(b_.rows);
      for (int i = 0; i < b_.rows; ++i) weight[i] = weights_.load_vec4(weights_of(i) + t);
      for (int n = 0; n < result_vec4s() * 4; ++n)
        add_value(t + n % 4 * b_.key_threads, n / 4, [&](int i) { return weight[i][n % 4]; });
    });
  }

  void write() {
    Words total(b_.rows);
    for (int i = 0; i < b_.rows; ++i) total[i] = softmaxes_[i].running_sum();
    team_.reuse_memory();
    total = team_.combine(total, wordwise(Op::add));
    for (int i = 0; i < b_.rows; ++i) {
      const Value scale = shader::exact_divide(1.0, total[i]);
      const Value zeroed = is_zeroed(node_, total[i]);
      for (int vec4 = 0; vec4 < result_vec4s(); ++vec4) {
        Vec4 values;
        for (int lane = 0; lane < 4; ++lane)
          values[lane] = select(zeroed, 0.0, result(i, vec4 * 4 + lane).get() * scale);
        const MaskedIndex4 features = result_features(column_ + vec4 * b_.key_threads, b_.keys());
        e_.write(joined(batch_, {query(i).index}), features, values, query(i).inside);
      }
    }
  }

  const Node& node_;
  Blocking b_;
  Emitter e_;
  Team team_;  ///< the invocations that share queries
  bool unroll_;
  Index batch_;
  Value first_query_;
  Value first_vec4_;  ///< of the slice
  Value row_;
  Value column_;
  Reach all_;  ///< of the workgroup's queries together
  std::vector<Reach> reaches_;
  Array queries_;
  Array block_;
  Array weights_;
  std::vector<OnlineSoftmax> softmaxes_;
  std::vector<Variable> results_;
};

/// The largest blocking with up to `rows` that fits workgroup memory.
Blocking fit_blocking(const Job& job, int rows) {
  const auto vec4s = [](Dim size) { return static_cast<int>(ceil_divide(size.constant(), 4)); };
  const int value_vec4s = vec4s(job.anchor->dim(-1));
  Blocking b{value_vec4s > 8 ? 16 : 8, 8, rows, vec4s(job.anchor[Attention::kQuery]->dim(-1)),
             value_vec4s};
  while (b.shared_bytes() > job.target.limits.workgroup_bytes) {
    int& halved = b.keys() >= b.queries() && b.key_threads > 4 ? b.key_threads : b.rows;
    ensure(halved > 1, "attention's heads do not fit workgroup memory");
    halved /= 2;
  }
  const int registers = job.target.device.core.thread_registers;
  b.is_lean = b.registers() >= registers;
  // More invocations share the queries, or else there are fewer.
  for (; b.registers() >= registers && b.rows > 1; b.rows /= 2) {
    Blocking wider = b;
    wider.rows /= 2;
    wider.query_threads *= 2;
    if (wider.threads() <= job.target.wide_group() &&
        wider.shared_bytes() <= job.target.limits.workgroup_bytes)
      b.query_threads *= 2;
  }
  for (; 4 * b.result_vec4s() > registers / 2; b.slices *= 2)
    b.value_vec4s = static_cast<int>(ceil_divide(b.result_vec4s(), 2)) * b.key_threads;
  return b;
}

/// A workgroup's queries grow with `size`.
Schedule blockwise(const Job& job, int size) {
  std::optional<Launch> launch = kIsWeb ? std::nullopt : cooperative_matrix_attention(job, size);
  return {{launch ? std::move(*launch) : FlashAttention(job, fit_blocking(job, size)).build()}};
}

/// For an update that counted on the second launch of a split.
Launch update_launch(const Job& job, Tensor update) {
  Emitter e(job, 64);
  e.update(update, e.invocation(update_items(*update)));
  return e.launch("update", "");
}

/// A larger batch fills the device with fewer splits of the keys, and each split has a price.
void add_schedules_for_batches(const Job& job, Kernel& kernel) {
  if (kernel.measure.is_constant()) return;
  for (const int growth : {4, 16}) {
    std::optional<Schedule> split = flash_decoding(job, job.anchor->dim(-2), growth);
    if (!split || split->scratch_floats == kernel.schedules.back().scratch_floats) continue;
    kernel.choices.back().up_to = kernel.measure.range().low * growth - 1;
    kernel.choices.push_back({INT64_MAX, kernel.schedules.size()});
    kernel.schedules.push_back(std::move(*split));
  }
}

}  // namespace

Reach reach_of(Emitter& e, const Node& attention, const Index& query) {
  const Value keys = e.at.value(attention[Attention::kKey]->dim(-1));
  if (!is_bounded(attention)) return {0, keys};
  const auto clamped = [&](OperandOf<Attention> bound, int more) {
    const Number given = e.read(attention[bound], joined(query, {0}));
    const Number wide = shader::apply(e.k, ScalarOp::cast, DType::i64, {&given, 1});
    const Value inside = select(equal(wide.high, 0) & (wide.low < keys), wide.low + more, keys);
    return select(wide.high > INT32_MAX, 0, inside);
  };
  return {named("begin", clamped(Attention::kFirstKey, 0)),
          named("end", clamped(Attention::kLastKey, 1))};
}

Reach reach_of_block(Emitter& e, const Node& attention, const Index& batch, Value first_query,
                     int count) {
  const Value keys = e.at.value(attention[Attention::kKey]->dim(-1));
  if (!is_bounded(attention)) return {0, keys};
  const Variable begin = e.k.variable("begin", keys);
  const Variable end = e.k.variable("end", 0);
  e.k.loop("query", 0, count, 1, [&](Value i) {
    const MaskedIndex lane = e.at.masked(first_query + i, attention.dim(-2), count);
    const Reach reach = reach_of(e, attention, joined(batch, {lane.index}));
    begin.set(min(begin.get(), reach.begin));
    end.set(max(end.get(), reach.end));
  });
  return {named("first", begin.get()), named("last", end.get())};
}

Value is_zeroed(const Node& attention, Value total) {
  using enum Attention::MaskedRows;
  const auto rows = attention.as<Attention>().masked_rows;
  if (rows == zero_if_nan) return shader::is_nan(total) | equal(total, 0.0);
  return rows == zero_if_fully_masked ? ~shader::is_nan(total) & equal(total, 0.0) : Value(false);
}

Kernel attention_kernel(const Job& job) {
  const Node& node = *job.anchor;
  const Dim queries = product(part(node.shape, 0, -1));
  Kernel kernel{.measure = queries,
                .flops = queries * node[Attention::kKey]->dim(-1) *
                         (node[Attention::kQuery]->dim(-1) + node.dim(-1)) * 2};
  const Dim length = node.dim(-2);
  const bool is_wide = std::max(node[Attention::kQuery]->dim(-1).hint(), node.dim(-1).hint()) >
                       Attention::widest_head(job.target.limits.workgroup_bytes);
  if (auto split = is_decoding(node) || is_wide ? flash_decoding(job, length) : std::nullopt) {
    kernel.schedules = {std::move(*split)};
    if (is_decoding(node)) add_schedules_for_batches(job, kernel);
    return kernel;
  }
  // Small blocks of queries while they are needed to give every core something to do.
  const int64_t few = job.target.device.saturation().attention_queries;
  const bool may_be_few = !provably_at_most(few + 1, queries);
  if (may_be_few) kernel.schedules.push_back(blockwise(job, 2));
  if (!provably_at_most(queries, few)) kernel.schedules.push_back(blockwise(job, 4));
  kernel.choices = {{few, 0}, {INT64_MAX, kernel.schedules.size() - 1}};
  for (const Tensor update : job.fused.side_outputs) {
    for (Schedule& schedule : kernel.schedules)
      schedule.launches.push_back(update_launch(job, update));
  }
  // Queries that are counted apart from the keys may be a few new tokens after a cache.
  const Dim keys = node[Attention::kKey]->dim(-1);
  const bool may_decode = !length.is_constant() && !keys.is_constant() && length != keys;
  if (auto split = may_decode ? flash_decoding(job, kFewRows) : std::nullopt) {
    kernel.measure = queries * min(max(length - kFewRows, 0), 1);
    kernel.choices.insert(kernel.choices.begin(), {0, kernel.schedules.size()});
    kernel.schedules.push_back(std::move(*split));
  }
  return kernel;
}

}  // namespace reprise
