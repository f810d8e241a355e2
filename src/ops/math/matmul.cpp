// Gemm and MatMul.
#include "ops/math/matmul.h"

#include "ops/quant/qdq.h"
#include "ops/table.h"

namespace reprise {
namespace {

Tensor multiply(Tensor a, Tensor b) {
  const Tensor of_integers = qdq_matmul(a, b);
  return of_integers ? of_integers : matmul(a, b);
}

Tensor matmul_operator(Context& c) {
  const Matrices operands(c[0], c[1]);
  return operands.finish(multiply(operands.a, operands.b));
}

Tensor lower_gemm(Context& c) {
  const double alpha = c.real("alpha", 1);
  const double beta = c.real("beta", 1);
  support_only(is_float(c[0]->type) || (alpha == 1 && beta == 1), "Gemm scales integers");
  const Tensor result =
      multiply(gemm_operand(c, 0, "transA"), gemm_operand(c, 1, "transB")) * alpha;
  if (!c.has(2)) return result;
  const Tensor bias = broadcast_to(c[2], result->shape);
  return beta == 0 ? result : result + bias * beta;
}

}  // namespace

Matrices::Matrices(Tensor left, Tensor right)
    : was_row_(left->rank() == 1), was_column_(right->rank() == 1) {
  require_rank(left, 1);
  require_rank(right, 1);
  a = was_row_ ? reshape(left, {1, left->dim(0)}) : left;
  b = was_column_ ? reshape(right, {right->dim(0), 1}) : right;
}

Tensor Matrices::finish(Tensor product) const {
  std::vector<int> added;
  if (was_row_) added.push_back(product->rank() - 2);
  if (was_column_) added.push_back(product->rank() - 1);
  return squeeze(product, added);
}

Tensor gemm_operand(const Context& c, size_t input, const char* transposed) {
  // ONNX forbids a vector. The CPU provider takes one for the only row of A.
  const Tensor x = input == 0 && c[0]->rank() == 1 ? along(c[0], 1, 2) : c[input];
  require_rank(x, 2, 2);
  return c.integer(transposed, 0) != 0 ? transpose(x, {1, 0}) : x;
}

void add_product_operators(OperatorTable& table) {
  table.add("MatMul", 1, matmul_operator);
  table.add("Gemm", 7, lower_gemm).reads("alpha beta transA transB");
}

}  // namespace reprise
