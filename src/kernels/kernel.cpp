#include "kernels/kernel.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/gemm/gemm.h"

namespace reprise {
namespace {

/// The offset that `x[index]` comes from, in the largest stored tensor that it reads.
int64_t source_offset(const Job& job, Tensor x, Index index) {
  while (!job.format_of(x) && !x->inputs.empty() && !x->is(Primitive::dequantize)) {
    if (x->is(Primitive::elementwise) || x->is(Primitive::concat) || x->is(Primitive::normalize)) {
      const auto is_whole = [](Tensor input) {
        return !input->is(Primitive::fill) && !input->is(Primitive::broadcast);
      };
      const auto whole = std::ranges::find_if(x->inputs, is_whole);
      x = whole == x->inputs.end() ? x->inputs[0] : *whole;
    } else {
      index = source_index(*x, index);
      x = x->inputs[0];
    }
  }
  return flatten(index, x->shape).hint();
}

}  // namespace

bool runs_along(const Job& job, Tensor x, int first, int second) {
  const auto stride = [&](int axis) {
    if (x->dim(axis) == 1) return INT64_MAX;
    Index index(x->shape.size(), 0);
    const int64_t origin = source_offset(job, x, index);
    // Up to 16 quantised neighbours share a word.
    for (const int distance : {1, 16}) {
      if (distance > 1 && !provably_at_most(distance + 1, x->dim(axis))) break;
      index[axis < 0 ? axis + x->rank() : axis] = distance;
      const int64_t step = std::abs(source_offset(job, x, index) - origin);
      if (step != 0) return step * 16 / distance;
    }
    return INT64_MAX;
  };
  return stride(first) <= stride(second);
}

Kernel make_kernel(const Job& job) {
  if (!job.anchor) return job.root->is(Primitive::update) ? update_kernel(job) : map_kernel(job);
  switch (job.anchor->primitive()) {
    case Primitive::reduce:
      return reduce_kernel(job);
    case Primitive::softmax:
    case Primitive::normalize:
      return row_kernel(job);
    case Primitive::matmul:
      return gemm_kernel(job);
    case Primitive::stencil:
      return stencil_kernel(job);
    case Primitive::attention:
      return attention_kernel(job);
    case Primitive::scan:
      return scan_kernel(job);
    case Primitive::merge:
      return merge_kernel(job);
    case Primitive::search:
      return search_kernel(job);
    case Primitive::suppress:
      return suppress_kernel(job);
    default:
      fail(Fault::internal, "no kernel computes ", job.anchor->primitive());
  }
}

}  // namespace reprise
