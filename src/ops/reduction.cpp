// Reduce*, ArgMin and ArgMax.
#include <algorithm>
#include <limits>

#include "ops/table.h"

namespace reprise {
namespace {

using Axes = std::vector<int>;

/// `body` reduces the given axes of a tensor, in f32 if it holds floats.
Lowering reducing(Tensor (*body)(Tensor, const Axes&)) {
  return [body](Context& c) {
    const Tensor x = c[0];
    Axes axes;
    for (const int64_t axis : c.list("axes", 1)) axes.push_back(resolve_axis(axis, x->rank()));
    if (axes.empty() && !c.flag("noop_with_empty_axes")) axes = axes_between(0, x->rank());
    const Tensor result = cast(body(widen(x), axes), x->type);
    return c.flag("keepdims", true) ? result : squeeze(result, axes);
  };
}

template <Reduction kReduction>
Tensor plain(Tensor x, const Axes& axes) {
  return reduce(kReduction, x, axes);
}
constexpr auto kSum = plain<Reduction::sum>;

Tensor as_float(Tensor x) { return cast(x, DType::f32); }

Tensor log_sum_exp(Tensor x, const Axes& axes) {
  x = as_float(x);
  const Tensor peak = reduce(Reduction::max, x, axes);
  const Tensor shift = where(less(abs(peak), std::numeric_limits<double>::infinity()), peak, 0);
  return log(kSum(exp(x - shift), axes)) + shift;
}

Lowering finding(Reduction reduction) {
  return [reduction](Context& c) {
    const int axis = resolve_axis(c.integer("axis", 0), c[0]->rank());
    const Dim size = c[0]->shape[axis];
    const Tensor found = c.flag("select_last_index")
                             ? sizes(c.graph(), {}, {size - 1}) -
                                   reduce(reduction, slice(c[0], axis, size - 1, size, -1), {axis})
                             : reduce(reduction, c[0], {axis});
    return c.flag("keepdims", true) ? found : squeeze(found, {axis});
  };
}

}  // namespace

void add_reduction_operators(OperatorTable& table) {
  table.add("ReduceSum", 1, reducing(kSum));
  table.add("ReduceMean", 1, reducing(plain<Reduction::mean>));
  table.add("ReduceProd", 1, reducing(plain<Reduction::product>));
  table.add("ReduceMin", 1, reducing(plain<Reduction::min>));
  table.add("ReduceMax", 1, reducing(plain<Reduction::max>));
  table.add("ReduceL1", 1, reducing([](Tensor x, const Axes& axes) { return kSum(abs(x), axes); }));
  table.add("ReduceL2", 1, reducing([](Tensor x, const Axes& axes) {
              return sqrt(kSum(as_float(x) * as_float(x), axes));
            }));
  table.add("ReduceSumSquare", 1,
            reducing([](Tensor x, const Axes& axes) { return kSum(x * x, axes); }));
  table.add("ReduceLogSum", 1,
            reducing([](Tensor x, const Axes& axes) { return log(as_float(kSum(x, axes))); }));
  table.add("ReduceLogSumExp", 1, reducing(log_sum_exp));
  table.add("ArgMax", 1, finding(Reduction::arg_max));
  table.add("ArgMin", 1, finding(Reduction::arg_min));
}

}  // namespace reprise
