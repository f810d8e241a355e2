#include "kernels/kernel.h"

#include "base/error.h"
#include "ir/strides.h"
#include "kernels/gemm/gemm.h"

namespace reprise {

bool runs_along(const Job& job, Tensor x, int first, int second) {
  const auto stride = [&](int axis) {
    if (x->dim(axis) == 1) return INT64_MAX;
    // Up to 16 quantised neighbours share a word.
    for (const int distance : {1, 16}) {
      if (distance > 1 && !provably_at_most(distance + 1, x->dim(axis))) break;
      const int64_t step = stride_of(x, axis, job.reads(), distance);
      if (step != 0) return step * 16 / distance;
    }
    return INT64_MAX;
  };
  return stride(first) <= stride(second);
}

bool stores_vec4s(const Node& anchor) {
  if (anchor.rank() == 0 || !provably_multiple(anchor.dim(-1), 4)) return false;
  if (!anchor.is(Primitive::matmul))
    return anchor.is(Primitive::normalize) || anchor.is(Primitive::softmax);
  return provably_at_most(kFewRows + 1, anchor.dim(-2)) &&
         provably_at_most(kFewRows + 1, anchor.dim(-1));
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
    case Primitive::recur:
      return recurrence_kernel(job);
    case Primitive::linear_attention:
      return linear_attention_kernel(job);
    default:
      fail(Fault::internal, "no kernel computes ", job.anchor->primitive());
  }
}

}  // namespace reprise
