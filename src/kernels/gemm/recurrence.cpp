// A recurrent layer. A team of invocations makes the sums of one hidden unit, and one of them its
// cell. Workgroups cannot wait for each other, so a round is a dispatch, unless the layer is so
// small that one workgroup has all the units.
#include "base/arithmetic.h"
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"

namespace reprise {
namespace {

using prim::Recur;
using shader::Variable;
using shader::Vec4;

// In a large batch, a team takes several rows, and a workgroup has several teams for each unit.
constexpr int kTeamRows = 8;
constexpr int kTileRows = 32;
constexpr int kTileVec4s = 16;

/// The sizes of a layer, and how it is shared out.
struct Plan {
  Plan(const Job& job, bool tiled)
      : node(*job.anchor),
        matrices(node[Recur::kMatrices]),
        gates(static_cast<int>(matrices->dim(2).constant())),
        rounds(node.dim(1) - 1),
        batch(node.dim(3)),
        hidden(node.dim(4)),
        rows(tiled ? kTeamRows : 1),
        group_rows(tiled ? kTileRows : 1) {
    constexpr int64_t kMostWeights = 1 << 14;  // that a core reads in less time than a dispatch
    constexpr int64_t kMostRounds = 1024;      // which are a few milliseconds on any GPU
    const int64_t width = hidden.hint();
    in_one_group = hidden.is_constant() && width <= 128 && gates * width * width <= kMostWeights;
    const int64_t vec4s = ceil_divide(width, 4);
    if (in_one_group) {
      const int teams = power_of_two(width, 8, 128);
      team = power_of_two(vec4s, 1, job.target.wide_group() / teams);
      threads = std::max(teams * team, 32);
    } else {
      team = tiled ? rows : power_of_two(vec4s, 1, 32);
      threads = tiled ? job.target.wide_group() : 128;
    }
    units = threads / team / (group_rows / rows);
    dispatches = in_one_group ? ceil_divide(rounds, kMostRounds) : rounds;
    rounds_each = in_one_group ? ceil_divide(rounds, dispatches) : 1;
    grid = {node.dim(2), ceil_divide(hidden, units), ceil_divide(batch, group_rows)};
  }

  Dim invocations() const { return product(grid) * threads; }

  const Node& node;
  Tensor matrices;
  int gates;
  Dim rounds;
  Dim batch;
  Dim hidden;
  int rows;  ///< of the batch, for a team
  int group_rows;
  bool in_one_group;
  int team;
  int threads;
  int units;  ///< of a workgroup
  Dim dispatches;
  Dim rounds_each;
  Shape grid;  ///< of workgroups: directions, blocks of units, blocks of rows
};

class Rounds {
 public:
  Rounds(const Job& job, const Plan& plan)
      : plan_(plan), e_(job, plan.threads), team_(e_.k, plan.team, true) {}

  Launch build() {
    const Dim group = e_.group(product(plan_.grid));
    const Index place = unflatten(group, plan_.grid);
    direction_ = place[0];
    unit_ = e_.at.masked(
        named("unit", e_.at.value(place[1]) * plan_.units + team_.team() % plan_.units),
        plan_.hidden, plan_.units);
    first_row_ = e_.at.value(place[2]) * plan_.group_rows;
    team_row_ = plan_.rows > 1 ? team_.team() / plan_.units * plan_.rows : Value(0);
    const Value dispatch =
        e_.count_dispatch(group * plan_.threads + e_.at.index(e_.k.local_index(), plan_.threads));
    if (plan_.in_one_group) {
      many_rounds(dispatch * e_.at.value(plan_.rounds_each));
    } else {
      const Dim round = e_.at.index(dispatch, plan_.rounds);
      clear_sums();
      if (plan_.rows > 1) {
        multiply_tiles(round);
      } else {
        multiply(round, [&](Dim column) { return first_state(round, row(0), column); });
      }
      finish(round, true, combined_sums());
    }
    const char* variant = plan_.in_one_group ? "rounds" : plan_.rows > 1 ? "tiles" : "rows";
    Launch launch = e_.launch("recurrence", variant, 0.5 / plan_.rows);
    launch.repeats = plan_.dispatches;
    return launch;
  }

 private:
  Dim offset(size_t state, Dim round, Dim row, Dim unit) const {
    return flatten({static_cast<int64_t>(state), round, direction_, row, unit}, plan_.node.shape);
  }

  MaskedIndex row(Value number) {
    return e_.at.masked(first_row_ + number, plan_.batch, plan_.group_rows);
  }

  Value first_state(Dim round, const MaskedIndex& row, Dim unit) {
    return e_.read_result(offset(0, round, row.index, unit)).low;
  }

  /// The first state passes through workgroup memory. Each unit's owner alone reads the result.
  void many_rounds(Value first) {
    const shader::Array state = e_.k.shared("state", shader::Type::f32, plan_.hidden.hint());
    e_.k.loop("round", 0, e_.at.value(plan_.rounds_each), 1, [&](Value number) {
      const Value rounds = e_.at.value(plan_.rounds);
      const Dim round = e_.at.index(min(first + number, rounds - 1), plan_.rounds);
      e_.k.when(unit_.inside & equal(team_.member(), 0), [&] {
        state.store(e_.at.value(unit_.index), first_state(round, row(0), unit_.index));
      });
      e_.k.barrier();
      clear_sums();
      multiply(round, [&](Dim column) { return state.load(e_.at.value(column)); });
      const Words own = combined_sums();
      e_.k.barrier();
      finish(round, first + number < rounds, own);
    });
  }

  void clear_sums() {
    running_.assign(plan_.rows, {});
    for (std::vector<Variable>& of_row : running_) {
      for (int gate = 0; gate < plan_.gates; ++gate) of_row.push_back(e_.k.variable("sum", 0.0F));
    }
  }

  /// Four columns, with zeros past the last. They run over whole tiles of `tile` vec4s.
  Vec4 columns(Value vec4, int tile, const std::function<Value(Dim)>& element) {
    const MaskedIndex4 four = e_.at.masked4(vec4, plan_.hidden, int64_t{4} * tile);
    Vec4 values;
    for (size_t i = 0; i < 4; ++i) values[i] = select(four[i].inside, element(four[i].index), 0.0F);
    return values;
  }

  std::vector<Vec4> weights(Dim round, Value vec4, int tile) {
    std::vector<Vec4> all(plan_.gates);
    for (int gate = 0; gate < plan_.gates; ++gate) {
      all[gate] = columns(vec4, tile, [&](Dim column) {
        const Dim phase = round % plan_.matrices->dim(0);
        return e_.read(plan_.matrices, {phase, direction_, gate, unit_.index, column}).low;
      });
    }
    return all;
  }

  void add_products(int row, const Vec4& state, const std::vector<Vec4>& weights) {
    for (int gate = 0; gate < plan_.gates; ++gate) {
      Value sum = running_[row][gate].get();
      for (size_t i = 0; i < 4; ++i) sum = fma(state[i], weights[gate][i], sum);
      running_[row][gate].set(sum);
    }
  }

  void multiply(Dim round, const std::function<Value(Dim column)>& state) {
    const Value stretches = e_.at.value(ceil_divide(plan_.hidden, int64_t{4} * plan_.team));
    e_.k.loop("stretch", 0, stretches, 1, [&](Value stretch) {
      const Value vec4 = stretch * plan_.team + team_.member();
      const std::vector<Vec4> own = weights(round, vec4, plan_.team);
      add_products(0, columns(vec4, plan_.team, state), own);
    });
  }

  /// The workgroup's rows of the state pass through its memory.
  void multiply_tiles(Dim round) {
    constexpr int kCells = kTileRows * kTileVec4s;
    const shader::Array tile = e_.k.shared("state", shader::Type::f32, int64_t{4} * kCells);
    const Value tiles = e_.at.value(ceil_divide(plan_.hidden, int64_t{4} * kTileVec4s));
    e_.k.loop("tile", 0, tiles, 1, [&](Value number) {
      const Value first = number * kTileVec4s;
      std::vector<std::vector<Vec4>> own;
      for (int place = 0; place < kTileVec4s; place += plan_.team)
        own.push_back(weights(round, first + place + team_.member(), kTileVec4s));
      for (int done = 0; done < kCells; done += plan_.threads) {
        const Value cell = e_.k.local_index() + done;
        tile.store_vec4(cell, columns(first + cell % kTileVec4s, kTileVec4s, [&](Dim column) {
                          return first_state(round, row(cell / kTileVec4s), column);
                        }));
      }
      e_.k.barrier();
      for (int place = 0; place < kTileVec4s; place += plan_.team) {
        for (int n = 0; n < plan_.rows; ++n) {
          add_products(n, tile.load_vec4((team_row_ + n) * kTileVec4s + place + team_.member()),
                       own[place / plan_.team]);
        }
      }
      e_.k.barrier();
    });
  }

  /// Member n gets those of the team's row n.
  Words combined_sums() {
    Words own;
    for (int n = 0; n < plan_.rows; ++n) {
      if (n > 0 && !team_.only_shuffles()) e_.k.barrier();
      team_.reuse_memory();
      Words words;
      for (const Variable& sum : running_[n]) words.push_back(sum.get());
      words = team_.combine(words, wordwise(shader::Op::add));
      for (int gate = 0; n > 0 && gate < plan_.gates; ++gate)
        words[gate] = select(equal(team_.member(), n), words[gate], own[gate]);
      own = words;
    }
    return own;
  }

  void finish(Dim round, Value is_real, const Words& sums) {
    const Node& node = plan_.node;
    const auto& layer = node.as<Recur>();
    const MaskedIndex own = row(team_row_ + team_.member() % plan_.rows);
    e_.k.when(is_real & unit_.inside & own.inside & (team_.member() < plan_.rows), [&] {
      std::vector<std::pair<Tensor, Value>> given;
      given.reserve(plan_.gates + layer.states);
      for (int gate = 0; gate < plan_.gates; ++gate)
        given.emplace_back(node[layer.sums(gate)], sums[gate]);
      for (size_t state = 0; state < layer.states; ++state) {
        given.emplace_back(node[Recur::before(state)],
                           e_.read_result(offset(state, round, own.index, unit_.index)).low);
      }
      const Dim phases = plan_.matrices->dim(0);
      const Index index{round / phases, round % phases, direction_, own.index, unit_.index};
      for (size_t state = 0; state < layer.states; ++state) {
        e_.store(offset(state, round + 1, own.index, unit_.index),
                 {e_.read(node[Recur::after(state)], index, given)});
      }
      e_.flush();
    });
  }

  const Plan& plan_;
  Emitter e_;
  Team team_;
  Dim direction_;
  MaskedIndex unit_;
  Value first_row_;
  Value team_row_;                              ///< its first, within the workgroup
  std::vector<std::vector<Variable>> running_;  ///< sums, by row and gate
};

/// Sets the first states, and the count of dispatches.
Launch start(const Job& job, const Plan& plan) {
  Emitter e(job, 128);
  const Shape shape = part(plan.node.shape, 2);
  const Dim item = e.invocation(plan.invocations());
  e.clear_count(item);
  e.k.when(e.at.value(item) < e.at.value(product(shape)), [&] {
    const Index index = unflatten(e.at.index(e.at.value(item), product(shape)), shape);
    for (size_t state = 0; state < plan.node.as<Recur>().states; ++state) {
      e.store(flatten(joined({static_cast<int64_t>(state), 0}, index), plan.node.shape),
              {e.read(plan.node[Recur::initial(state)], index)});
    }
    e.flush();
  });
  Launch launch = e.launch("recurrence", "start");
  launch.prepares = true;
  return launch;
}

}  // namespace

Kernel recurrence_kernel(const Job& job) {
  const Plan single(job, false);
  const Dim weights = product(part(single.matrices->shape, 1));
  Kernel kernel{.flops = 2 * single.rounds * single.batch * weights};
  const auto add = [&](const Plan& plan) {
    kernel.schedules.push_back({{start(job, plan), Rounds(job, plan).build()}, plan.invocations()});
  };
  // Up to this size, reading the matrices for each row costs less than the latency of tiles.
  constexpr int64_t kMostRead = 1 << 23;
  const int64_t small_batch = std::max<int64_t>(kMostRead / weights.hint(), 3);
  const auto [least, most] = single.batch.range();
  if (single.in_one_group || least <= small_batch) add(single);
  if (!single.in_one_group && most > small_batch) add(Plan(job, true));
  if (kernel.schedules.size() > 1) {
    kernel.measure = single.batch;
    kernel.choices = {{small_batch, 0}, {INT64_MAX, 1}};
  }
  return kernel;
}

}  // namespace reprise
