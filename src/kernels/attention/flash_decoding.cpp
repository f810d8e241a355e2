// Flash-decoding: the KV length is split across workgroups, and within each across teams. A member
// of a team has one vec4 of the features. Each workgroup writes (max, sum, output), and a second
// kernel merges them.
#include <algorithm>
#include <cfloat>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kernels/attention/flash_attention.h"
#include "kernels/attention/online_softmax.h"
#include "kernels/codegen/team.h"
#include "shader/math.h"

namespace reprise {
namespace {

using shader::Variable;
using shader::Vec4;

/// In the scratch tensor each query has, for each split, its sums and then its max and its sum.
struct Splits {
  Splits(const Node& node, int count)
      : count(count),
        width(round_up(node.dim(-1).constant(), 4)),
        queries(product(part(node.shape, 0, -1))) {}

  Dim sums(Dim query, Dim split) const { return (query * count + split) * (width + 4); }
  Dim running_max(Dim query, Dim split) const { return sums(query, split) + width; }

  int count;
  int64_t width;
  Dim queries;
};

/// How many queries a workgroup takes.
int queries_of(const Node& node) {
  return node.dim(-2).is_constant() ? static_cast<int>(std::min<int64_t>(node.dim(-2).hint(), 4))
                                    : 1;
}

class FlashDecoding {
 public:
  FlashDecoding(const Job& job, const Splits& splits)
      : node_(*job.anchor),
        splits_(splits),
        e_(job, Attention::decoding_threads(job.target.limits.workgroup_bytes,
                                            job.target.limits.workgroup_threads)),
        members_(power_of_two(
            ceil_divide(std::max(node_.dim(-1).hint(), node_[Attention::kQuery]->dim(-1).hint()),
                        4),
            1, e_.k.threads())),
        teams_(e_.k.threads() / members_),
        count_(queries_of(node_)),
        member_(named("member", e_.k.local_index() % members_)),
        team_(named("team", e_.k.local_index() / members_)) {}

  Launch build() {
    const Shape grid =
        joined(part(node_.shape, 0, -2), {ceil_divide(node_.dim(-2), count_), splits_.count});
    const Index cell = unflatten(e_.group(product(grid)), grid);
    batch_ = part(cell, 0, -2);
    first_query_ = e_.at.value(cell[cell.size() - 2]) * count_;
    declare();

    Reach all = reaches_[0];
    for (const Reach& reach : reaches_)
      all = {min(all.begin, reach.begin), max(all.end, reach.end)};
    // Whatever of a key or a value does not depend on its position is computed here, once.
    const Value probe = min(all.begin, e_.at.value(key_count() - 1));
    fetch(true, probe);
    fetch(false, probe);
    const int tile = teams_ * kKeys;
    e_.k.loop("first_key", all.begin + e_.at.value(cell.back()) * tile, all.end,
              tile * splits_.count, [&](Value first) { step(first, all.end); });
    join_teams(cell.back());
    return e_.launch("attention", cat(count_, 'x', tile, '/', splits_.count), 0.5);
  }

 private:
  static constexpr int kKeys = 4;  ///< of a team, in each step

  Dim key_count() const { return node_[Attention::kKey]->dim(-1); }
  MaskedIndex query(Value i) { return e_.at.masked(first_query_ + i, node_.dim(-2), count_); }

  void declare() {
    // An odd pitch keeps the lines that invocations add up together in different banks.
    const int pitch = members_ | 1;
    exchange_ = Partials(e_.k, "exchange", shader::Type::f32, int64_t{4} * teams_ * pitch,
                         {.members = members_, .line_pitch = pitch, .words = 4});
    scores_ = e_.k.shared("scores", shader::Type::f32, int64_t{4} * teams_ * count_);
    const Tensor x = node_[Attention::kQuery];
    const MaskedIndex4 features = e_.at.masked4(member_, x->dim(-1), int64_t{4} * members_);
    for (int i = 0; i < count_; ++i) {
      const Index row = joined(batch_, {query(i).index});
      reaches_.push_back(reach_of(e_, node_, row));
      Vec4& values = queries_.emplace_back();
      for (size_t lane = 0; lane < 4; ++lane) {
        const MaskedIndex& feature = features[lane];
        values[lane] = select(feature.inside, e_.read(x, joined(row, {feature.index})).low, 0.0);
        sums_.push_back(e_.k.variable("sum", 0.0));
      }
      softmaxes_.emplace_back(e_.k);
    }
  }

  /// This member's features of one key or value.
  Vec4 fetch(bool is_key, Value position) {
    const Tensor x = node_[is_key ? Attention::kKey : Attention::kValue];
    const Dim line = e_.at.index(position, key_count());
    const MaskedIndex4 features =
        e_.at.masked4(member_, x->dim(is_key ? -2 : -1), int64_t{4} * members_);
    Vec4 values;
    for (size_t lane = 0; lane < 4; ++lane) {
      const Dim feature = features[lane].index;
      const Index index = joined(batch_, is_key ? Index{feature, line} : Index{line, feature});
      values[lane] = select(features[lane].inside, e_.read(x, index).low, 0.0);
    }
    return values;
  }

  /// A key past `end` repeats the last one, whose value is sure to be a number if any is.
  void step(Value first, Value end) {
    const auto key_of = [&](Value team, int j) { return first + team + j * teams_; };
    std::array<Vec4, kKeys> keys;
    std::array<Vec4, kKeys> values;
    for (int j = 0; j < kKeys; ++j) {
      keys[j] = fetch(true, min(key_of(team_, j), end - 1));
      values[j] = fetch(false, min(key_of(team_, j), end - 1));
    }
    for (int i = 0; i < count_; ++i) {
      Vec4 dots;
      for (int j = 0; j < kKeys; ++j) {
        dots[j] = queries_[i][0] * keys[j][0];
        for (size_t lane = 1; lane < 4; ++lane)
          dots[j] = fma(queries_[i][lane], keys[j][lane], dots[j]);
      }
      exchange_.store(team_ + i * teams_, member_, dots);
    }
    e_.k.barrier();
    e_.k.loop("line", e_.k.local_index(), teams_ * count_, e_.k.threads(), [&](Value line) {
      const Words dots = exchange_.sum(line);
      Vec4 score;
      const Index row = joined(batch_, {query(line / teams_).index});
      for (int j = 0; j < kKeys; ++j) {
        const Dim key = e_.at.index(min(key_of(line % teams_, j), end - 1), key_count());
        score[j] = e_.read(node_[Attention::kLogits], joined(row, {key}), node_[Attention::kScores],
                           {DType::f32, dots[j]})
                       .low;
      }
      scores_.store_vec4(line, score);
    });
    e_.k.barrier();
    for (int i = 0; i < count_; ++i) {
      const Vec4 score = scores_.load_vec4(team_ + i * teams_);
      Vec4 seen;
      for (int j = 0; j < kKeys; ++j) seen[j] = reaches_[i].has(key_of(team_, j));
      const auto [weights, rescale] =
          softmaxes_[i].advance(score, seen, OnlineSoftmax::max_of(score, seen));
      for (int lane = 0; lane < 4; ++lane) {
        Value sum = sums_[i * 4 + lane].get() * rescale;
        for (int j = 0; j < kKeys; ++j) sum = fma(weights[j], values[j][lane], sum);
        sums_[i * 4 + lane].set(sum);
      }
    }
  }

  void join_teams(Dim split) {
    e_.k.barrier();
    for (int i = 0; i < count_; ++i) {
      Vec4 sums;
      for (int lane = 0; lane < 4; ++lane) sums[lane] = sums_[i * 4 + lane].get();
      exchange_.store(team_ + i * teams_, member_, sums);
      const Vec4 statistics{softmaxes_[i].running_max(), softmaxes_[i].running_sum(), 0.0, 0.0};
      e_.k.when(equal(member_, 0), [&] { scores_.store_vec4(team_ + i * teams_, statistics); });
    }
    e_.k.barrier();
    e_.write_partial(0);
    const int vec4s = static_cast<int>(splits_.width / 4);
    e_.k.loop("item", e_.k.local_index(), count_ * vec4s, e_.k.threads(), [&](Value item) {
      const Value first = item / vec4s * teams_;
      Value running_max = -FLT_MAX;
      std::vector<Vec4> statistics;
      for (int team = 0; team < teams_; ++team)
        running_max = max(running_max, statistics.emplace_back(scores_.load_vec4(first + team))[0]);
      Value total = 0.0;
      std::vector<Number> sums(4, {DType::f32, 0.0});
      for (int team = 0; team < teams_; ++team) {
        const Value weight = exp(statistics[team][0] - running_max);
        const Words more = exchange_.load(first + team, item % vec4s);
        total = fma(weight, statistics[team][1], total);
        for (size_t lane = 0; lane < 4; ++lane)
          sums[lane].low = fma(weight, more[lane], sums[lane].low);
      }
      const MaskedIndex own = query(item / vec4s);
      const Dim row = flatten(joined(batch_, {own.index}), part(node_.shape, 0, -1));
      e_.store(splits_.sums(row, split) + e_.at.index(item % vec4s, vec4s) * 4, sums, own.inside);
      const Number none{DType::f32, 0.0};
      e_.store(splits_.running_max(row, split),
               {{DType::f32, running_max}, {DType::f32, total}, none, none},
               own.inside & equal(item % vec4s, 0));
      e_.flush();
    });
  }

  const Node& node_;
  Splits splits_;
  Emitter e_;
  int members_;
  int teams_;
  int count_;
  Value member_;
  Value team_;
  Index batch_;
  Value first_query_;
  Partials exchange_;
  shader::Array scores_;
  std::vector<Reach> reaches_;
  std::vector<Vec4> queries_;
  std::vector<OnlineSoftmax> softmaxes_;
  std::vector<Variable> sums_;
};

void join_element(Emitter& e, const Node& node, const Splits& splits, Dim offset) {
  const Dim row = offset / node.dim(-1);
  const MaskedIndex feature{offset % node.dim(-1)};
  Value running_max = -FLT_MAX;
  for (int split = 0; split < splits.count; ++split)
    running_max = max(running_max, e.read_partial(splits.running_max(row, split)));
  Value total = 0.0;
  Value sum = 0.0;
  for (int split = 0; split < splits.count; ++split) {
    const Value weight = exp(e.read_partial(splits.running_max(row, split)) - running_max);
    total = fma(weight, e.read_partial(splits.running_max(row, split) + 1), total);
    sum = fma(weight, e.read_partial(splits.sums(row, split) + feature.index), sum);
  }
  const Value zeroed = is_zeroed(node, total);
  const Value result = select(zeroed, 0.0, sum * shader::exact_divide(1.0, total));
  e.write(unflatten(row, part(node.shape, 0, -1)), {&feature, 1}, {&result, 1});
  e.flush();
}

/// The invocations that are left after one for each element of the result store the side outputs.
Launch join_splits(const Job& job, const Splits& splits) {
  Emitter e(job, 64);
  Dim items = job.anchor->count();
  for (const Tensor update : job.fused.side_outputs) items = items + update_items(*update);
  const Value item = e.at.value(e.invocation(items));
  Dim first = 0;
  const auto next = [&](Dim count, const std::function<void(Dim)>& body) {
    const Value own = item - e.at.value(first);
    e.k.when(own < e.at.value(count), [&] { body(e.at.index(own, count)); });
    first = first + count;
  };
  next(job.anchor->count(), [&](Dim offset) { join_element(e, *job.anchor, splits, offset); });
  for (const Tensor update : job.fused.side_outputs)
    next(update_items(*update), [&](Dim own) { e.update(update, own); });
  return e.launch("attention_join", cat(splits.count, " parts"));
}

}  // namespace

std::optional<Schedule> flash_decoding(const Job& job, Dim length, int growth) {
  const Node& node = *job.anchor;
  const int64_t heads = growth * product(part(node.shape, 0, -2)).range().low *
                        ceil_divide(node.dim(-2).range().low, queries_of(node));
  // The number of splits does not follow the length, so a growing cache changes only parameters.
  const int64_t to_fill =
      job.target.device.saturation().decoding_groups / std::max<int64_t>(heads, 1);
  constexpr int kFewest = Attention::kFewestSplits;
  Splits splits(node, static_cast<int>(std::clamp<int64_t>(to_fill, kFewest, 32)));
  const Dim queries = product(part(node.shape, 0, -2)) * length;
  while (!node.graph->symbols().at_most(splits.sums(queries, 0),
                                        job.target.limits.binding_bytes / 4)) {
    if (splits.count == kFewest) return std::nullopt;
    splits.count = std::max(splits.count / 4, kFewest);
  }
  return Schedule{{FlashDecoding(job, splits).build(), join_splits(job, splits)},
                  splits.sums(splits.queries, 0)};
}

}  // namespace reprise
