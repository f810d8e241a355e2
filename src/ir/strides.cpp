#include "ir/strides.h"

#include <algorithm>

namespace reprise {
namespace {

int64_t source_offset(Tensor x, Index index, const IsStored& is_stored) {
  // No kernel computes a longer chain, so some of one is stored.
  constexpr int kLongest = 128;
  const auto values_in = [](Tensor input) {
    if (input->is(Primitive::fill)) return int64_t{0};
    return input->is(Primitive::broadcast) ? element_count(hints(input->inputs[0]->shape))
                                           : INT64_MAX;
  };
  for (int step = 0; step < kLongest; ++step) {
    if (x->inputs.empty() || x->is(Primitive::dequantize) || is_stored(x)) break;
    if (computes(x->primitive()) || x->is(Primitive::concat)) {
      x = *std::ranges::max_element(x->inputs, {}, values_in);
    } else if (x->is(Primitive::pack)) {
      index.back() = index.back() * 4;
      x = x->inputs[0];
    } else {
      index = shape_of(hints(source_index(*x, index)));
      x = x->inputs[0];
    }
  }
  return flatten(index, x->shape).hint();
}

}  // namespace

int64_t stride_of(Tensor x, int axis, const IsStored& is_stored, int64_t distance) {
  Index index(x->shape.size(), 0);
  const int64_t origin = source_offset(x, index, is_stored);
  index.at(axis < 0 ? axis + x->rank() : axis) = distance;
  return std::abs(source_offset(x, index, is_stored) - origin);
}

}  // namespace reprise
