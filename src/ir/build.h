// Making tensors. These functions check shapes, and guard what they cannot prove.
#pragma once

#include <optional>
#include <type_traits>
#include <vector>

#include "ir/graph.h"

namespace reprise {

// Sources.
Tensor fill(Graph& graph, DType type, Shape shape, Scalar value);
/// A scalar of the type of `like`.
Tensor literal(Tensor like, double value);
Tensor constant(Graph& graph, const WeightPtr& weight);
/// An i64 tensor whose elements are `dims`.
Tensor sizes(Graph& graph, Shape shape, std::vector<Dim> dims);
/// The values of `expression`, which is in terms of `axis_variables(shape)`.
Tensor tabulate(Graph& graph, DType type, Shape shape, Dim expression);
/// An i64 tensor of each element's position along `axis`.
Tensor iota(Graph& graph, const Shape& shape, int axis);
Tensor placeholder(Graph& graph, DType type, Shape shape);
bool is_filled_with(Tensor x, double value);

// Element-wise, with NumPy's broadcasting.
Tensor apply(ScalarOp op, std::vector<Tensor> arguments);
Tensor cast(Tensor x, DType type);
/// Floats as f32, so that what is computed from them is never stored in a narrower type.
Tensor widen(Tensor x);

/// A tensor, or a number that takes the type of the tensor that it meets.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Tensor value) : tensor(value) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T value) : number(static_cast<double>(value)) {}
  // NOLINTEND(google-explicit-constructor)
  Tensor tensor;
  double number = 0;
};
Tensor apply(ScalarOp op, Operand a, Operand b);
Tensor where(Tensor condition, Operand a, Operand b);

template <class A, class B>
concept WithTensor = std::is_same_v<A, Tensor> || std::is_same_v<B, Tensor>;
#define REPRISE_TENSOR_OPERATION(name, op) \
  template <class A, class B>              \
    requires WithTensor<A, B>              \
  Tensor name(A a, B b) {                  \
    return apply(ScalarOp::op, a, b);      \
  }
REPRISE_TENSOR_OPERATION(operator+, add)
REPRISE_TENSOR_OPERATION(operator-, subtract)
REPRISE_TENSOR_OPERATION(operator*, multiply)
REPRISE_TENSOR_OPERATION(operator/, divide)
REPRISE_TENSOR_OPERATION(operator&, bit_and)
REPRISE_TENSOR_OPERATION(operator|, bit_or)
REPRISE_TENSOR_OPERATION(minimum, min)
REPRISE_TENSOR_OPERATION(maximum, max)
REPRISE_TENSOR_OPERATION(equal, equal)
REPRISE_TENSOR_OPERATION(less, less)
REPRISE_TENSOR_OPERATION(less_equal, less_equal)
#undef REPRISE_TENSOR_OPERATION
inline Tensor operator-(Tensor x) { return apply(ScalarOp::negate, {x}); }
inline Tensor operator~(Tensor x) { return apply(ScalarOp::invert, {x}); }
inline Tensor exp(Tensor x) { return apply(ScalarOp::exp, {x}); }
inline Tensor log(Tensor x) { return apply(ScalarOp::log, {x}); }
inline Tensor sqrt(Tensor x) { return apply(ScalarOp::sqrt, {x}); }
inline Tensor tanh(Tensor x) { return apply(ScalarOp::tanh, {x}); }
inline Tensor abs(Tensor x) { return apply(ScalarOp::abs, {x}); }

// Movement. Axes are not negative unless a comment allows it.
Shape broadcast_shapes(Symbols& symbols, const Shape& a, const Shape& b);
/// Whether the shapes are equal, guarded.
bool same_shape(Symbols& symbols, const Shape& a, const Shape& b);
Tensor broadcast_to(Tensor x, const Shape& shape);
Tensor reshape(Tensor x, Shape shape);
Tensor transpose(Tensor x, std::vector<int> order);
/// Either axis may be negative.
Tensor move_axis(Tensor x, int from, int to);
/// `index` says where `x` is read, in terms of `axis_variables(shape)`. It must stay inside `x`.
Tensor view(Tensor x, Shape shape, Index index);
Tensor slice(Tensor x, int axis, Dim start, Dim length, Dim step = 1);
/// Negative amounts cut.
Tensor pad(Tensor x, const Shape& before, const Shape& after, Scalar value);
Tensor pad_axis(Tensor x, int axis, Dim before, Dim after, Scalar value = {});
Tensor concat(std::vector<Tensor> parts, int axis);

/// A view that takes its position along `axes[n]` from `positions[n]`, which broadcasts to `shape`.
Tensor gather(Tensor x, const Shape& shape, Index index, std::vector<int> axes,
              const std::vector<Tensor>& positions, Bounds bounds);

// Anchors.
/// The reduced axes stay, with size 1.
Tensor reduce(Reduction reduction, Tensor x, std::vector<int> axes);
Tensor softmax(Tensor x, bool logarithm = false);
Tensor normalize(Tensor x, double epsilon, bool centred);
/// NumPy's product for ranks of 2 and above.
Tensor matmul(Tensor a, Tensor b);
/// The same as one primitive, whose result has `type`. The caller has checked the inner sizes.
Tensor gemm(DType type, Tensor a, Tensor b);
Tensor stencil(Tensor windows, Tensor weights);

}  // namespace reprise
