// Losses over class scores of the shape [batch, classes, ...].
#include "ops/table.h"

namespace reprise {
namespace {

std::string reduction_of(Context& c) {
  return c.choice("reduction", "mean", {"none", "sum", "mean"});
}

/// The loss, in the type of the first input, for log-probabilities in f32.
Tensor likelihood_loss(Context& c, Tensor scores, const std::string& reduction) {
  const Shape shape = joined({scores->dim(0)}, part(scores->shape, 2));
  require(same_shape(c.symbols(), shape, c[1]->shape), "the labels need the shape ", hints(shape));
  const Tensor labels = cast(reshape(c[1], shape), DType::i64);
  const Tensor ignored =
      c.has("ignore_index")
          ? equal(labels, fill(c.graph(), DType::i64, {}, {.integer = c.integer("ignore_index")}))
          : fill(c.graph(), DType::boolean, shape, {});
  const Tensor classes = where(ignored, 0, labels);
  Index index = axis_variables(c.symbols(), shape);
  index.insert(index.begin() + 1, 0);
  const Tensor picked = gather(scores, shape, index, {1}, {classes}, Bounds::check);
  const Tensor weight = c.has(2) ? gather(reshape(widen(c[2]), {scores->dim(1)}), shape, {0}, {0},
                                          {classes}, Bounds::check)
                                 : literal(scores, 1);
  Tensor loss = where(ignored, 0, -picked * weight);
  const auto total = [](Tensor x) {
    return reshape(reduce(Reduction::sum, x, axes_between(0, x->rank())), {});
  };
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") loss = loss / total(where(ignored, 0, weight));
  return cast(loss, c[0]->type);
}

Tensor negative_log_likelihood(Context& c) {
  const std::string reduction = reduction_of(c);
  require_rank(c[0], 2);
  return likelihood_loss(c, widen(c[0]), reduction);
}

Outputs softmax_cross_entropy(Context& c) {
  const std::string reduction = reduction_of(c);
  require_rank(c[0], 2);
  const Tensor scores = move_axis(softmax(move_axis(widen(c[0]), 1, -1), true), -1, 1);
  return {likelihood_loss(c, scores, reduction), cast(scores, c[0]->type)};
}

}  // namespace

void add_loss_operators(OperatorTable& table) {
  table.add("NegativeLogLikelihoodLoss", 12, negative_log_likelihood)
      .reads("ignore_index reduction");
  table.add("SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy).reads("ignore_index reduction");
}

}  // namespace reprise
