#include "kernels/attention/online_softmax.h"

#include <cfloat>

#include "shader/math.h"

namespace reprise {
namespace {

using shader::Value;

Value pairwise_sum(std::span<const Value> terms) {
  if (terms.size() == 1) return terms[0];
  const Value first = pairwise_sum(terms.first(terms.size() / 2));
  return first + pairwise_sum(terms.subspan(terms.size() / 2));
}

}  // namespace

// A finite start keeps a block of masked keys from making NaN.
OnlineSoftmax::OnlineSoftmax(shader::Builder& k)
    : max_(k.variable("running_max", -FLT_MAX)), sum_(k.variable("running_sum", 0.0)) {}

Value OnlineSoftmax::max_of(std::span<const Value> scores, std::span<const Value> seen) {
  Value highest = select(seen[0], scores[0], -FLT_MAX);
  for (size_t i = 1; i < scores.size(); ++i)
    highest = max(highest, select(seen[i], scores[i], -FLT_MAX));
  return highest;
}

OnlineSoftmax::Step OnlineSoftmax::advance(std::span<const Value> scores,
                                           std::span<const Value> seen, Value block_max) const {
  const Value before = max_.get();
  const Value after = named("new_max", max(before, block_max));
  Step step{.rescale = named("rescale", exp(before - after))};
  for (size_t i = 0; i < scores.size(); ++i)
    step.weights.push_back(named("weight", select(seen[i], exp(scores[i] - after), 0.0)));
  max_.set(after);
  sum_.set(fma(sum_.get(), step.rescale, pairwise_sum(step.weights)));
  return step;
}

}  // namespace reprise
