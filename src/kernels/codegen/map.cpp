// Kernels in which each invocation computes a few consecutive elements on its own.
#include "base/error.h"
#include "kernels/codegen/emitter.h"

namespace reprise {
namespace {

constexpr int kThreads = 128;

/// `element` computes the root at an index, which is also given as an offset.
void for_each_element(Emitter& e, const Job& job,
                      const std::function<Number(const Index&, Dim)>& element) {
  const Dim count = job.root->count();
  const shader::Format format = *job.format_of(job.root);
  const bool native_half = format.type == DType::f16 && job.target.limits.f16;
  const int per_word = native_half ? 1 : std::max(32 / format.element_bits(), 1);
  const int width = std::max(per_word, provably_multiple(count, 4) ? 4 : 1);
  const Dim first = e.invocation(ceil_divide(count, width)) * width;
  std::vector<Number> elements;
  for (int i = 0; i < width; ++i) {
    // The last word of a packed tensor is filled up with its last element.
    const Dim offset = provably_multiple(count, width)
                           ? first + i
                           : e.at.masked(e.at.value(first + i), count, width).index;
    elements.push_back(element(unflatten(offset, job.root->shape), offset));
  }
  e.store(first, elements);
}

}  // namespace

Kernel map_kernel(const Job& job) {
  Emitter e(job, kThreads);
  for_each_element(e, job, [&](const Index& index, Dim) { return e.read(job.root, index); });
  return {.schedules = {{{e.launch("map", "")}}}, .flops = job.root->count()};
}

Kernel update_kernel(const Job& job) {
  Emitter e(job, kThreads);
  e.update(job.root, e.invocation(update_items(*job.root)));
  return {.schedules = {{{e.launch("update", "")}}}};
}

Launch sum_splits(const Job& job, int splits) {
  Emitter e(job, kThreads);
  for_each_element(e, job, [&](const Index& index, Dim offset) {
    Value sum = e.read_partial(offset);
    for (int split = 1; split < splits; ++split)
      sum = sum + e.read_partial(offset + job.root->count() * split);
    return e.finish(index, {DType::f32, sum});
  });
  return e.launch("split_sum", cat(splits, " parts"));
}

}  // namespace reprise
