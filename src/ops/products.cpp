// Gemm and MatMul.
#include "ops/table.h"

namespace reprise {
namespace {

Tensor matmul_operator(Context& c) {
  const Tensor a = c[0];
  const Tensor b = c[1];
  require_rank(a, 1);
  require_rank(b, 1);
  const Tensor result = matmul(a->rank() == 1 ? reshape(a, {1, a->dim(0)}) : a,
                               b->rank() == 1 ? reshape(b, {b->dim(0), 1}) : b);
  std::vector<int> added;
  if (a->rank() == 1) added.push_back(result->rank() - 2);
  if (b->rank() == 1) added.push_back(result->rank() - 1);
  return squeeze(result, added);
}

Tensor gemm(Context& c) {
  const double alpha = c.real("alpha", 1);
  const double beta = c.real("beta", 1);
  support_only(is_float(c[0]->type) || (alpha == 1 && beta == 1), "Gemm scales integers");
  const auto operand = [&](size_t input, const char* transposed) {
    require_rank(c[input], 2, 2);
    return c.flag(transposed) ? transpose(c[input], {1, 0}) : c[input];
  };
  const Tensor result = matmul(operand(0, "transA"), operand(1, "transB")) * alpha;
  if (!c.has(2)) return result;
  const Tensor bias = broadcast_to(c[2], result->shape);
  return beta == 0 ? result : result + bias * beta;
}

}  // namespace

void add_product_operators(OperatorTable& table) {
  table.add("MatMul", 1, matmul_operator);
  table.add("Gemm", 7, gemm);
}

}  // namespace reprise
