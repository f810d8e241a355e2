#include "ir/simplify.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ir/build.h"
#include "ir/contents.h"
#include "ir/order.h"

namespace reprise {
namespace {

Tensor filled_like(const Node& node, Scalar value) {
  return fill(*node.graph, node.type, node.shape, value);
}

/// The bounds of an integer tensor that is a fill or an index.
std::optional<Range> known_range(Tensor x) {
  if (!is_signed_integer(x->type)) return std::nullopt;
  if (x->is(Primitive::fill)) return Range{x->scalar.integer, x->scalar.integer};
  if (x->is(Primitive::index)) return x->dims[0].range();
  return std::nullopt;
}

Tensor simplify_comparison(const Node& node) {
  const auto a = known_range(node.inputs[0]);
  const auto b = known_range(node.inputs[1]);
  if (!a || !b) return {};
  const bool strict = node.op == ScalarOp::less;
  if (strict ? a->high < b->low : a->high <= b->low) return filled_like(node, {.integer = 1});
  if (strict ? a->low >= b->high : a->low > b->high) return filled_like(node, {});
  return {};
}

Tensor simplify_elementwise(const Node& node) {
  const Tensor a = node.inputs.front();
  const Tensor b = node.inputs.back();
  if (std::ranges::all_of(node.inputs, [](Tensor x) { return x->is(Primitive::fill); })) {
    std::vector<Scalar> values(node.inputs.size());
    std::ranges::transform(node.inputs, values.begin(), [](Tensor x) { return x->scalar; });
    return filled_like(node, evaluate(node.op, b->type, node.type, values));
  }
  const auto other_than = [&](double neutral, bool commutes) {
    return is_filled_with(b, neutral) ? a : commutes && is_filled_with(a, neutral) ? b : Tensor();
  };
  switch (node.op) {
    case ScalarOp::cast:
      return a->type == node.type ? a : Tensor();
    case ScalarOp::add:
    case ScalarOp::bit_or:
      return other_than(0, true);
    case ScalarOp::subtract:
      return other_than(0, false);
    case ScalarOp::multiply:
      return other_than(1, true);
    case ScalarOp::divide:
      return other_than(1, false);
    case ScalarOp::bit_and:
      return node.type == DType::boolean ? other_than(1, true) : Tensor();
    case ScalarOp::less:
    case ScalarOp::less_equal:
      return simplify_comparison(node);
    case ScalarOp::pow:
      if (is_filled_with(b, 2)) return a * a;
      return is_filled_with(b, 3) ? a * a * a : other_than(1, false);
    case ScalarOp::select:
      if (a->is(Primitive::fill)) return a->scalar.integer != 0 ? node.inputs[1] : b;
      return node.inputs[1] == b ? b : Tensor();
    default:
      return {};
  }
}

Tensor simplify_transpose(const Node& node) {
  const Tensor x = node.inputs[0];
  if (x->is(Primitive::transpose)) {
    std::vector<int> order = node.axes;
    for (int& axis : order) axis = x->axes[axis];
    return transpose(x->inputs[0], order);
  }
  std::vector<int> moved = node.axes;
  std::erase_if(moved, [&](int axis) { return x->shape[axis] == 1; });
  return std::ranges::is_sorted(moved) ? reshape(x, node.shape) : Tensor();
}

Tensor simplify_view(const Node& node) {
  const Tensor x = node.inputs[0];
  if (x->is(Primitive::fill)) return filled_like(node, x->scalar);
  if (x->is(Primitive::index) && x->dims[0].weight() <= kHeaviestDim) {
    const Index source = source_index(node, axis_variables(node.graph->symbols(), node.shape));
    return tabulate(*node.graph, node.type, node.shape, at(x->dims[0], source));
  }
  if (node.is(Primitive::transpose)) return simplify_transpose(node);
  if (node.is(Primitive::view)) {
    const bool whole =
        node.shape == x->shape && node.dims == axis_variables(node.graph->symbols(), x->shape);
    return whole ? x : Tensor();
  }
  if (node.shape == x->shape) return x;
  return x->is(node.primitive) ? with_input(node, x->inputs[0]) : Tensor();
}

/// Whether `positions` are taken from a constant that holds nothing outside an axis of `size`.
bool always_inside(Tensor positions, Dim size) {
  const auto only_selects = [](Tensor x) {
    return x->primitive >= Primitive::reshape && x->primitive <= Primitive::gather;
  };
  while (only_selects(positions)) positions = positions->inputs[0];
  if (positions->is(Primitive::fill)) return positions->scalar.integer == 0;
  if (!positions->is(Primitive::constant) || positions->weight->produce) return false;
  for (int64_t i = 0; i < positions->count().hint(); ++i) {
    const int64_t position =
        read_scalar(positions->type, positions->weight->data.data(), i).integer;
    if (position < 0 || position >= size.range().low) return false;
  }
  return true;
}

/// Positions that are known and in range need no look-up and no check.
Tensor simplify_gather(Node node) {
  const Tensor data = node.inputs[0];
  require(!data->empty(), "cannot take elements from the empty shape ", hints(data->shape));
  Symbols& symbols = node.graph->symbols();
  for (size_t i = 0; i < node.axes.size(); ++i) {
    const Tensor positions = node.inputs[i + 1];
    const Dim size = data->shape[node.axes[i]];
    Dim position;
    if (positions->is(Primitive::fill) && node.flag) {
      const int64_t given = positions->scalar.integer;
      require(
          symbols.at_most(node.counts_from_end() ? -size : 0, given) && symbols.less(given, size),
          "index ", given, " is out of range for axis ", node.axes[i], " of the shape ",
          hints(data->shape));
      position = given < 0 ? size + given : given;
    } else if (positions->is(Primitive::index) && provably_at_most(0, positions->dims[0]) &&
               provably_at_most(positions->dims[0], size - 1)) {
      position = positions->dims[0];
    } else {
      continue;
    }
    node.dims[node.axes[i]] = position;
    node.inputs.erase(node.inputs.begin() + static_cast<ptrdiff_t>(i) + 1);
    node.axes.erase(node.axes.begin() + static_cast<ptrdiff_t>(i));
    return node.axes.empty() ? view(data, node.shape, node.dims) : node.graph->add(node);
  }
  if (!node.flag || node.axes.size() > 1 ||
      !always_inside(node.inputs[1], data->shape[node.axes[0]]))
    return {};
  node.flag = false;
  return node.graph->add(node);
}

Tensor simplify_concat(Node node) {
  if (std::erase_if(node.inputs, [](Tensor x) { return x->empty(); }) > 0)
    return node.graph->add(node);
  return node.inputs.size() == 1 ? node.inputs[0] : Tensor();
}

Tensor reduce_nothing(const Node& node) {
  require(node.reduction != Reduction::arg_min && node.reduction != Reduction::arg_max,
          "an empty axis has no extreme");
  return filled_like(node, identity_of(operation_of(node.reduction), node.type));
}

Tensor by_rule(const Node& node) {
  const Tensor x = node.inputs[0];
  switch (node.primitive) {
    case Primitive::elementwise:
      return simplify_elementwise(node);
    case Primitive::reshape:
    case Primitive::transpose:
    case Primitive::broadcast:
    case Primitive::view:
      return simplify_view(node);
    case Primitive::gather:
      return simplify_gather(node);
    case Primitive::concat:
      return simplify_concat(node);
    case Primitive::pad:
      if (x->empty()) return filled_like(node, node.scalar);
      return node.shape == x->shape && node.dims == Shape(x->shape.size(), 0) ? x : Tensor();
    case Primitive::reduce:
      return x->empty() ? reduce_nothing(node) : Tensor();
    case Primitive::matmul:
    case Primitive::stencil:
      return x->empty() ? filled_like(node, {}) : Tensor();
    default:
      return {};
  }
}

}  // namespace

Tensor simplify(const Node& node) {
  if (node.is(Primitive::index) && node.dims[0].is_constant()) {
    return filled_like(node, make_integer(node.type, node.dims[0].hint()));
  }
  if (is_source(node.primitive)) return {};
  const Tensor simpler = by_rule(node);
  return simpler ? simpler : fold(node);
}

}  // namespace reprise
