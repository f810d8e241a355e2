#include "kernels/codegen/row_statistics.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/codegen/team.h"

namespace reprise {

std::vector<RowStatistics> measure_rows(shader::Builder& k, Indexer& at, const Node& norm,
                                        size_t rows, const RowReader& read, int members,
                                        bool unroll) {
  constexpr int64_t kMostUnrolled = 8;
  const auto& attributes = norm.as<prim::Normalize>();
  const int64_t width = norm.dim(-1).constant();
  const int64_t vec4s = ceil_divide(width, 4);
  Team team(k, members, true);
  const auto member = [&] { return members == 1 ? Value(0) : k.local_index(); };
  const auto means_of = [&](const std::function<Value(size_t, Value)>& term) {
    std::vector<shader::Variable> sums;
    while (sums.size() < rows) sums.push_back(k.variable("statistic", 0.0));
    const auto add = [&](Value vec4) {
      for (const MaskedIndex& lane : at.masked4(vec4, width, int64_t{4} * members)) {
        for (size_t row = 0; row < rows; ++row) {
          const Value x = read(row, lane.index);
          sums[row].set(sums[row].get() + select(lane.inside, term(row, x), 0.0));
        }
      }
    };
    if (unroll && vec4s <= kMostUnrolled * members) {
      for (int first = 0; first < vec4s; first += members) add(member() + first);
    } else {
      k.loop("vector_index", member(), vec4s, members, add);
    }
    Words means(rows);
    std::ranges::transform(sums, means.begin(), &shader::Variable::get);
    means = team.combine(means, wordwise(shader::Op::add));
    for (Value& mean : means) mean = mean / static_cast<double>(width);
    return means;
  };
  const Words means =
      attributes.centred ? means_of([](size_t, Value x) { return x; }) : Words(rows, 0.0);
  const Words variances =
      means_of([&](size_t row, Value x) { return (x - means[row]) * (x - means[row]); });
  std::vector<RowStatistics> statistics(rows);
  for (size_t row = 0; row < rows; ++row) {
    const Value deviation = compute(shader::Op::sqrt, variances[row] + attributes.epsilon);
    statistics[row] = {means[row], named("scale", 1.0 / deviation)};
  }
  return statistics;
}

}  // namespace reprise
