#include "ir/build.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace reprise {
namespace {

Symbols& symbols_of(Tensor x) { return x->graph->symbols(); }

std::vector<Tensor> typed(Operand a, Operand b) {
  const Tensor like = a.tensor ? a.tensor : b.tensor;
  return {a.tensor ? a.tensor : literal(like, a.number),
          b.tensor ? b.tensor : literal(like, b.number)};
}

Shape with_rank(const Shape& shape, size_t rank) {
  return joined(Shape(rank - shape.size(), 1), shape);
}

/// The sizes of [batch..., m, k] by [batch..., k, n].
struct ProductShape {
  ProductShape(Tensor a, Tensor b)
      : batch(broadcast_shapes(symbols_of(a), part(a->shape, 0, -2), part(b->shape, 0, -2))),
        m(a->dim(-2)),
        k(b->dim(-2).is_constant() ? b->dim(-2) : a->dim(-1)),
        n(b->dim(-1)) {}

  Shape result() const { return joined(batch, {m, n}); }

  Shape batch;
  Dim m;
  Dim k;
  Dim n;
};

}  // namespace

Tensor fill(Graph& graph, DType type, Shape shape, Scalar value) {
  return graph.add({prim::Fill{value}, type, std::move(shape)});
}

Tensor literal(Tensor like, double value) {
  return fill(*like->graph, like->type, {},
              make_real(is_float(like->type) ? DType::f32 : like->type, value));
}

Tensor constant(Graph& graph, const WeightPtr& weight) {
  const int64_t count = element_count(weight->shape);
  // The first difference ends the scan, so it reads little of a real weight.
  bool uniform = count > 0 && weight->is_at_hand();
  const Scalar first = uniform ? read_scalar(weight->type, weight->data.data(), 0) : Scalar{};
  for (int64_t i = 1; uniform && i < count; ++i)
    uniform = same_bits(read_scalar(weight->type, weight->data.data(), i), first);
  if (uniform) return fill(graph, weight->type, shape_of(weight->shape), first);
  return graph.add({prim::Constant{weight}, weight->type, shape_of(weight->shape)});
}

Tensor sizes(Graph& graph, Shape shape, std::vector<Dim> dims) {
  if (!is_static(dims))
    return graph.add({prim::Sizes{std::move(dims)}, DType::i64, std::move(shape)});
  std::vector<Scalar> values(dims.size());
  std::ranges::transform(dims, values.begin(),
                         [](Dim dim) { return Scalar{.integer = dim.hint()}; });
  return constant(graph, weight_of(DType::i64, hints(shape), values));
}

Tensor tabulate(Graph& graph, DType type, Shape shape, Dim expression) {
  return graph.add({prim::Iota{expression}, type, std::move(shape)});
}

Tensor iota(Graph& graph, const Shape& shape, int axis) {
  return tabulate(graph, DType::i64, shape, graph.symbols().index(axis, shape[axis]));
}

Tensor placeholder(Graph& graph, DType type, Shape shape) {
  return graph.add({prim::Placeholder{static_cast<int>(graph.size())}, type, std::move(shape)});
}

bool is_filled_with(Tensor x, double value) {
  return x->is(Primitive::fill) &&
         (is_float(x->type) ? x->fill_value().real
                            : static_cast<double>(x->fill_value().integer)) == value;
}

Tensor apply(ScalarOp op, std::vector<Tensor> arguments) {
  const Tensor last = arguments.back();
  const Tensor first = arguments[op == ScalarOp::select ? 1 : 0];
  support_only(first->type == last->type, "the types ", first->type, " and ", last->type,
               " differ");
  Shape shape = arguments[0]->shape;
  for (const Tensor x : arguments) shape = broadcast_shapes(symbols_of(x), shape, x->shape);
  for (Tensor& x : arguments) x = broadcast_to(x, shape);
  return last->graph->add({prim::Elementwise{op}, yields_bool(op) ? DType::boolean : last->type,
                           shape, std::move(arguments)});
}

Tensor apply(ScalarOp op, Operand a, Operand b) { return apply(op, typed(a, b)); }

Tensor where(Tensor condition, Operand a, Operand b) {
  const std::vector<Tensor> choices = typed(a, b);
  return apply(ScalarOp::select, {condition, choices[0], choices[1]});
}

Tensor cast(Tensor x, DType type) {
  return x->graph->add({prim::Elementwise{ScalarOp::cast}, type, x->shape, {x}});
}
Tensor widen(Tensor x) { return is_float(x->type) ? cast(x, DType::f32) : x; }

Shape broadcast_shapes(Symbols& symbols, const Shape& a, const Shape& b) {
  const size_t rank = std::max(a.size(), b.size());
  Shape shape = with_rank(a, rank);
  const Shape other = with_rank(b, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    Dim& size = shape[axis];
    // Two dynamic sizes that are both 1 in this run are taken to be equal, not to be 1.
    if (other[axis] == 1) continue;
    if (size == 1 || symbols.equal(size, other[axis])) {
      if (size == 1 || other[axis].is_constant()) size = other[axis];
    } else if (size.hint() == 1 && symbols.equal(size, 1)) {
      size = other[axis];
    } else {
      require(symbols.equal(other[axis], 1), "the shapes ", hints(a), " and ", hints(b),
              " do not broadcast");
    }
  }
  return shape;
}

bool same_shape(Symbols& symbols, const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [&](Dim x, Dim y) { return symbols.equal(x, y); });
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  if (x->shape == shape) return x;
  const auto fits = [&](bool condition) {
    require(condition, "the shape ", hints(x->shape), " does not broadcast to ", hints(shape));
  };
  fits(x->shape.size() <= shape.size());
  Shape source = with_rank(x->shape, shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (source[axis] == 1) continue;
    const bool whole = symbols_of(x).equal(source[axis], shape[axis]);
    fits(whole || symbols_of(x).equal(source[axis], 1));
    source[axis] = whole ? shape[axis] : 1;
  }
  return x->graph->add({prim::Broadcast{}, x->type, shape, {reshape(x, source)}});
}

Tensor reshape(Tensor x, Shape shape) {
  require(element_count(hints(x->shape)) == element_count(hints(shape)) &&
              symbols_of(x).equal(x->count(), product(shape)),
          "cannot reshape ", hints(x->shape), " to ", hints(shape));
  return x->graph->add({prim::Reshape{}, x->type, std::move(shape), {x}});
}

Tensor transpose(Tensor x, std::vector<int> order) {
  Shape shape(order.size());
  std::ranges::transform(order, shape.begin(), [&](int axis) { return x->dim(axis); });
  return x->graph->add({prim::Transpose{std::move(order)}, x->type, shape, {x}});
}

Tensor move_axis(Tensor x, int from, int to) {
  const int rank = x->rank();
  from = from < 0 ? from + rank : from;
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + (to < 0 ? to + rank : to), from);
  return transpose(x, order);
}

Tensor view(Tensor x, Shape shape, Index index) {
  return x->graph->add({prim::View{std::move(index)}, x->type, std::move(shape), {x}});
}

Tensor slice(Tensor x, int axis, Dim start, Dim length, Dim step) {
  Shape shape = x->shape;
  shape[axis] = length;
  Index index = axis_variables(symbols_of(x), shape);
  index[axis] = start + index[axis] * step;
  return view(x, shape, index);
}

Tensor pad(Tensor x, const Shape& before, const Shape& after, Scalar value) {
  Shape shape = x->shape;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = before[axis] + shape[axis] + after[axis];
  return x->graph->add({prim::Pad{before, {value}}, x->type, lightened(shape), {x}});
}

Tensor pad_axis(Tensor x, int axis, Dim before, Dim after, Scalar value) {
  Shape lead(x->rank(), 0);
  Shape trail = lead;
  lead[axis] = before;
  trail[axis] = after;
  return pad(x, lead, trail, value);
}

Tensor concat(std::vector<Tensor> parts, int axis) {
  require(!parts.empty(), "there is nothing to join");
  const auto require_joinable = [&](bool fits, Tensor piece) {
    require(fits, "cannot join the shapes ", hints(parts[0]->shape), " and ", hints(piece->shape),
            " along axis ", axis);
  };
  for (const Tensor piece : parts) require_joinable(axis < piece->rank(), piece);
  // A tree of short joins, so that no kernel needs more bindings than every device has.
  constexpr ptrdiff_t kWidest = 4;
  if (std::ssize(parts) > kWidest) {
    const ptrdiff_t share = (std::ssize(parts) + kWidest - 1) / kWidest;
    std::vector<Tensor> groups;
    for (ptrdiff_t first = 0; first < std::ssize(parts); first += share) {
      groups.push_back(concat(
          {parts.begin() + first, parts.begin() + std::min(first + share, std::ssize(parts))},
          axis));
    }
    parts = groups;
  }
  const Tensor first = parts[0];
  Shape shape = first->shape;
  Dim total = 0;
  for (const Tensor piece : parts) {
    if (piece->rank() == first->rank()) shape[axis] = piece->shape[axis];
    require_joinable(same_shape(symbols_of(first), shape, piece->shape), piece);
    total = total + shape[axis];
  }
  shape[axis] = lightened(total);
  return first->graph->add({prim::Concat{axis}, first->type, shape, std::move(parts)});
}

Tensor gather(Tensor x, const Shape& shape, Index index, std::vector<int> axes,
              const std::vector<Tensor>& positions, Bounds bounds) {
  for (const int axis : axes) index[axis] = 0;
  Node node{prim::Gather{std::move(index), std::move(axes), bounds}, x->type, shape, {x}};
  for (const Tensor position : positions) node.inputs.push_back(broadcast_to(position, shape));
  return x->graph->add(std::move(node));
}

Tensor reduce(Reduction reduction, Tensor x, std::vector<int> axes) {
  std::ranges::sort(axes);
  std::vector<int> order;
  Shape kept;
  Shape result = x->shape;
  Dim width = 1;
  for (int axis = 0; axis < x->rank(); ++axis) {
    if (std::ranges::binary_search(axes, axis)) {
      width = width * x->shape[axis];
      result[axis] = 1;
    } else {
      order.push_back(axis);
      kept.push_back(x->shape[axis]);
    }
  }
  const bool finds = prim::Reduce{reduction}.finds_position();
  if (width == 1) return finds ? fill(*x->graph, DType::i64, result, {}) : x;
  order.insert(order.end(), axes.begin(), axes.end());
  const Tensor rows = reshape(transpose(x, order), joined(kept, {width}));
  return reshape(
      x->graph->add(
          {prim::Reduce{reduction}, finds ? DType::i64 : x->type, joined(kept, {1}), {rows}}),
      result);
}

Tensor softmax(Tensor x, bool logarithm) {
  return x->graph->add({prim::Softmax{logarithm}, x->type, x->shape, {x}});
}

Tensor normalize(Tensor x, double epsilon, bool centred) {
  return x->graph->add({prim::Normalize{epsilon, centred}, x->type, x->shape, {x}});
}

Tensor matmul(Tensor a, Tensor b) {
  require(symbols_of(a).equal(a->dim(-1), b->dim(-2)), "cannot multiply the shapes ",
          hints(a->shape), " and ", hints(b->shape));
  if (is_float(a->type)) return gemm(a->type, a, b);
  const ProductShape size(a, b);
  const Tensor rows = reshape(a, joined(part(a->shape, 0, -1), {1, size.k}));
  const Tensor columns =
      reshape(move_axis(b, -1, -2), joined(part(b->shape, 0, -2), {1, size.n, size.k}));
  const Tensor terms = rows * columns;
  return reshape(reduce(Reduction::sum, terms, {terms->rank() - 1}), size.result());
}

Tensor gemm(DType type, Tensor a, Tensor b) {
  const ProductShape size(a, b);
  const auto& [batch, m, k, n] = size;
  if (b->rank() > 2) {
    return a->graph->add(
        {prim::MatMul{},
         type,
         size.result(),
         {broadcast_to(a, joined(batch, {m, k})), broadcast_to(b, joined(batch, {k, n}))}});
  }
  // One matrix for the whole batch: the batch is only more rows.
  const Dim rows = product(batch) * m;
  return reshape(
      a->graph->add({prim::MatMul{}, type, {rows, n}, {reshape(a, {rows, k}), reshape(b, {k, n})}}),
      size.result());
}

Tensor stencil(Tensor windows, Tensor weights) {
  return windows->graph->add({prim::Stencil{},
                              windows->type,
                              part(windows->shape, 0, -1),
                              {windows, broadcast_to(weights, windows->shape)}});
}

}  // namespace reprise
