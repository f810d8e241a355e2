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
  if (x->is(Primitive::fill)) return Range{x->fill_value().integer, x->fill_value().integer};
  if (x->is(Primitive::iota)) return x->as<prim::Iota>().expression.range();
  return std::nullopt;
}

Tensor simplify_comparison(const Node& node) {
  const auto a = known_range(node.inputs[0]);
  const auto b = known_range(node.inputs[1]);
  if (!a || !b) return {};
  const bool strict = node.op() == ScalarOp::less;
  if (strict ? a->high < b->low : a->high <= b->low) return filled_like(node, {.integer = 1});
  if (strict ? a->low >= b->high : a->low > b->high) return filled_like(node, {});
  return {};
}

Tensor simplify_elementwise(const Node& node) {
  const Tensor a = node.inputs.front();
  const Tensor b = node.inputs.back();
  if (std::ranges::all_of(node.inputs, [](Tensor x) { return x->is(Primitive::fill); })) {
    std::vector<Scalar> values(node.inputs.size());
    std::ranges::transform(node.inputs, values.begin(), [](Tensor x) { return x->fill_value(); });
    return filled_like(node, evaluate(node.op(), b->type, node.type, values));
  }
  const auto other_than = [&](double neutral, bool commutes) {
    return is_filled_with(b, neutral) ? a : commutes && is_filled_with(a, neutral) ? b : Tensor();
  };
  switch (node.op()) {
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
      if (a->is(Primitive::fill)) return a->fill_value().integer != 0 ? node.inputs[1] : b;
      return node.inputs[1] == b ? b : Tensor();
    default:
      return {};
  }
}

Tensor simplify_transpose(const Node& node) {
  const Tensor x = node.inputs[0];
  if (x->is(Primitive::transpose)) {
    std::vector<int> order = node.as<prim::Transpose>().order;
    for (int& axis : order) axis = x->as<prim::Transpose>().order[axis];
    return transpose(x->inputs[0], order);
  }
  std::vector<int> moved = node.as<prim::Transpose>().order;
  std::erase_if(moved, [&](int axis) { return x->shape[axis] == 1; });
  return std::ranges::is_sorted(moved) ? reshape(x, node.shape) : Tensor();
}

/// Dropping a last axis of size 1 comes before a transpose, which can then meet the next one.
Tensor dropped_earlier(const Node& node) {
  const Tensor x = node.inputs[0];
  if (!x->is(Primitive::transpose) || x->shape != joined(node.shape, {1})) return {};
  std::vector<int> order = x->as<prim::Transpose>().order;
  if (order.back() != node.rank()) return {};
  order.pop_back();
  return transpose(reshape(x->inputs[0], part(x->inputs[0]->shape, 0, -1)), order);
}

Tensor simplify_view(const Node& node) {
  const Tensor x = node.inputs[0];
  if (x->is(Primitive::fill)) return filled_like(node, x->fill_value());
  if (x->is(Primitive::iota) && x->as<prim::Iota>().expression.weight() <= kHeaviestDim) {
    const Index source = source_index(node, axis_variables(node.graph->symbols(), node.shape));
    return tabulate(*node.graph, node.type, node.shape, at(x->as<prim::Iota>().expression, source));
  }
  if (node.is(Primitive::transpose)) return simplify_transpose(node);
  if (node.is(Primitive::view)) {
    const bool whole =
        node.shape == x->shape &&
        node.as<prim::View>().source == axis_variables(node.graph->symbols(), x->shape);
    return whole ? x : Tensor();
  }
  if (node.shape == x->shape) return x;
  if (x->is(node.primitive())) return with_input(node, x->inputs[0]);
  return node.is(Primitive::reshape) ? dropped_earlier(node) : Tensor();
}

/// Whether `positions` are taken from a constant that holds nothing outside an axis of `size`.
bool always_inside(Tensor positions, Dim size) {
  const auto only_selects = [](Tensor x) {
    return x->primitive() >= Primitive::reshape && x->primitive() <= Primitive::gather;
  };
  while (only_selects(positions)) positions = positions->inputs[0];
  if (positions->is(Primitive::fill)) return positions->fill_value().integer == 0;
  if (!positions->is(Primitive::constant) || !positions->weight()->is_at_hand()) return false;
  for (int64_t i = 0; i < positions->count().hint(); ++i) {
    const int64_t position =
        read_scalar(positions->type, positions->weight()->data.data(), i).integer;
    if (position < 0 || position >= size.range().low) return false;
  }
  return true;
}

/// Positions that are known and in range need no look-up and no check.
Tensor simplify_gather(Node node) {
  auto& gather = std::get<prim::Gather>(node.operation);
  const Tensor data = node[prim::Gather::kData];
  require(!data->empty(), "cannot take elements from the empty shape ", hints(data->shape));
  Symbols& symbols = node.graph->symbols();
  for (size_t i = 0; i < gather.axes.size(); ++i) {
    const Tensor positions = node[prim::Gather::positions(i)];
    const auto* iota = positions->as_if<prim::Iota>();
    const int axis = gather.axes[i];
    const Dim size = data->shape[axis];
    if (positions->is(Primitive::fill) && node.is_checked_gather()) {
      const int64_t given = positions->fill_value().integer;
      require(symbols.at_most(gather.bounds == Bounds::check ? -size : 0, given) &&
                  symbols.less(given, size),
              "index ", given, " is out of range for axis ", axis, " of the shape ",
              hints(data->shape));
      gather.source[axis] = given < 0 ? size + given : given;
    } else if (iota != nullptr && provably_at_most(0, iota->expression) &&
               provably_at_most(iota->expression, size - 1)) {
      gather.source[axis] = iota->expression;
    } else {
      continue;
    }
    node.inputs.erase(node.inputs.begin() + static_cast<ptrdiff_t>(i) + 1);
    gather.axes.erase(gather.axes.begin() + static_cast<ptrdiff_t>(i));
    return gather.axes.empty() ? view(data, node.shape, gather.source) : node.graph->add(node);
  }
  if (!node.is_checked_gather() || gather.axes.size() > 1 ||
      !always_inside(node[prim::Gather::positions(0)], data->shape[gather.axes[0]]))
    return {};
  gather.bounds = Bounds::clamp;
  return node.graph->add(node);
}

Tensor simplify_concat(Node node) {
  if (std::erase_if(node.inputs, [](Tensor x) { return x->empty(); }) > 0)
    return node.graph->add(node);
  return node.inputs.size() == 1 ? node.inputs[0] : Tensor();
}

Tensor reduce_nothing(const Node& node) {
  const auto& reduce = node.as<prim::Reduce>();
  require(!reduce.finds_position(), "an empty axis has no extreme");
  return filled_like(node, identity_of(operation_of(reduce.reduction), node.type));
}

Tensor by_rule(const Node& node) {
  const Tensor x = node.inputs[0];
  switch (node.primitive()) {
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
      if (x->empty()) return filled_like(node, node.as<prim::Pad>().filler.value);
      return node.shape == x->shape && node.as<prim::Pad>().before == Shape(x->shape.size(), 0)
                 ? x
                 : Tensor();
    case Primitive::pack:
      if (!x->is(Primitive::fill)) return {};
      return filled_like(node, {.integer = (x->fill_value().integer & 0xFF) * 0x01010101});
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
  if (const auto* iota = node.as_if<prim::Iota>();
      iota != nullptr && iota->expression.is_constant())
    return filled_like(node, make_integer(node.type, iota->expression.hint()));
  if (is_source(node.primitive())) return {};
  const Tensor simpler = by_rule(node);
  return simpler ? simpler : fold(node);
}

}  // namespace reprise
