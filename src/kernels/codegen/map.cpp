// Kernels in which each invocation computes a few consecutive elements on its own.
#include "base/error.h"
#include "kernels/codegen/emitter.h"
#include "kernels/codegen/team.h"

namespace reprise {
namespace {

constexpr int kThreads = 128;

/// How many elements of the root share a word that has to be written whole.
int written_together(const Job& job) {
  const shader::Format format = *job.format_of(job.root);
  const bool native_half = format.type == DType::f16 && job.target.limits.f16;
  return native_half ? 1 : std::max(32 / format.element_bits(), 1);
}

/// `element` computes the root at an index, which is also given as an offset.
void for_each_element(Emitter& e, const Job& job,
                      const std::function<Number(const Index&, Dim)>& element) {
  const Dim count = job.root->count();
  const int width = std::max(written_together(job), provably_multiple(count, 4) ? 4 : 1);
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

/// If the root is a large transposition, the axis along which its source is contiguous.
std::optional<int> transposed_axis(const Job& job) {
  constexpr int64_t kLeastElements = 1 << 14;
  constexpr int64_t kNear = 8;  // elements, which is a sector of the cache
  const Tensor x = job.root;
  if (x->count().hint() < kLeastElements || written_together(job) > 1 || x->dim(-1).hint() == 1 ||
      stride_of(x, -1, job.reads()) < kNear)
    return std::nullopt;
  for (int axis = x->rank() - 2; axis >= 0; --axis) {
    if (x->dim(axis).hint() >= 4 && product(part(x->shape, axis + 1)).hint() >= kNear &&
        stride_of(x, axis, job.reads()) == 1)
      return axis;
  }
  return std::nullopt;
}

/// Each invocation turns a block of 4x4 in its registers, and those of a subgroup form a rectangle.
/// So both the loads and the stores are coalesced.
void transpose_blocks(Emitter& e, const Job& job, int axis) {
  const Shape& shape = job.root->shape;
  const int across = power_of_two(ceil_divide(shape.back(), 4).hint(), 1, 8);
  Shape blocks = shape;
  blocks[axis] = ceil_divide(shape.back(), 4 * across);
  blocks.back() = ceil_divide(shape[axis], 4);
  blocks.emplace_back(across);
  const Index block = unflatten(e.invocation(product(blocks)), blocks);
  const MaskedIndex4 rows = e.at.masked4(e.at.value(block[shape.size() - 1]), shape[axis], 4);
  const MaskedIndex4 columns = e.at.masked4(e.at.value(block[axis] * across + block.back()),
                                            shape.back(), int64_t{4} * across);
  const int run = provably_multiple(shape.back(), 4) ? 4 : 1;
  Index index = part(block, 0, -1);
  for (const MaskedIndex& row : rows) {
    index[axis] = row.index;
    for (int first = 0; first < 4; first += run) {
      std::vector<Number> elements;
      for (const MaskedIndex& column : std::span(columns).subspan(first, run)) {
        index.back() = column.index;
        elements.push_back(e.read(job.root, index));
      }
      e.store(flatten(index, shape) - (run - 1), elements, row.inside & columns[first].inside);
    }
  }
}

}  // namespace

Kernel map_kernel(const Job& job) {
  Emitter e(job, kThreads);
  if (const std::optional<int> axis = transposed_axis(job)) {
    transpose_blocks(e, job, *axis);
    return {.schedules = {{{e.launch("map", "4x4")}}}, .flops = job.root->count()};
  }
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
