// Det, by Gaussian elimination with partial pivoting. A Loop takes one column at a time, so one
// Program serves matrices of every size.
#include <limits>

#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

Tensor goes_on(Context& c) { return fill(c.graph(), DType::boolean, {}, {.integer = 1}); }

/// The Loop's count and condition, the matrices as [count, n, n], and their determinants so far.
Outputs start(Context& c) {
  const Tensor x = c[0];
  require_rank(x, 2);
  const Dim size = x->dim(-1);
  require(c.symbols().equal(x->dim(-2), size), "the matrices are not square");
  const Dim count = product(part(x->shape, 0, -2));
  return {sizes(c.graph(), {}, {size}), goes_on(c), reshape(widen(x), {count, size, size}),
          fill(c.graph(), DType::f32, {count, 1, 1}, {.real = 1})};
}

/// Clears one column. The rows down to the step's own are done with, and hold anything afterwards.
Outputs eliminate(Context& c) {
  const Tensor matrices = c[0];
  const Tensor step = reshape(c[2], {1, 1, 1});
  const Tensor row = iota(c.graph(), {1, matrices->dim(1), 1}, 1);
  const Tensor column = take_along(matrices, 2, step);
  const Tensor size = where(apply(ScalarOp::is_nan, {column}),
                            std::numeric_limits<double>::infinity(), abs(column));
  const Tensor best = reduce(Reduction::arg_max, where(less(row, step), -1, size), {1});
  const Tensor pivot = take_along(column, 1, best);
  const Tensor swapped = where(equal(row, best), step, row);
  const Tensor factor = where(equal(pivot, 0), 0, take_along(column, 1, swapped) / pivot);
  return {goes_on(c), take_along(matrices, 1, swapped) - factor * take_along(matrices, 1, best),
          c[1] * where(equal(best, step), pivot, -pivot)};
}

Tensor finish(Context& c) { return reshape(cast(c[0], c[1]->type), part(c[1]->shape, 0, -2)); }

void expand_determinant(Expansion& e) {
  const OnnxNode& node = e.original();
  const auto state = [&](ValueId first, ValueId second) {
    return std::vector{first, second, e.value(DType::f32), e.value(DType::f32)};
  };
  OnnxNode loop{node.name,
                "",
                "Loop",
                kNewestOpset,
                state(e.scalar(DType::i64), e.scalar(DType::boolean)),
                {e.value(DType::f32), e.value(DType::f32)}};
  e.add(".DetStart", node.inputs, loop.inputs);
  loop.attributes = {{"keeps_condition", int64_t{1}}};

  Subgraph& body = loop.bodies["body"];
  body.inputs = state(e.scalar(DType::i64), e.scalar(DType::boolean));
  body.outputs = {e.scalar(DType::boolean), e.value(DType::f32), e.value(DType::f32)};
  Expansion(node, e.values(), body.nodes)
      .add(".DetStep", {body.inputs[2], body.inputs[3], body.inputs[0]}, body.outputs);
  const ValueId determinants = loop.outputs[1];
  e.add(std::move(loop));
  e.add(".DetEnd", {determinants, node.inputs.at(0)}, node.outputs);
}

}  // namespace

void add_determinant_operators(OperatorTable& table) {
  table.add_expansion("Det", 11, expand_determinant);
  table.add("DetStart", 1, start, kInternalDomain);
  table.add("DetStep", 1, eliminate, kInternalDomain);
  table.add("DetEnd", 1, finish, kInternalDomain);
}

}  // namespace reprise
