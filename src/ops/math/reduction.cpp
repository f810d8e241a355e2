// Reduce*, ArgMin and ArgMax.
#include "ops/math/reduction.h"

#include <limits>

#include "base/contains.h"
#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

using Axes = std::vector<int>;

/// `body` reduces the given axes of a tensor, in f32 if it holds floats.
Lowering reducing(Tensor (*body)(Tensor, const Axes&)) {
  return [body](Context& c) {
    const Tensor x = c[0];
    Axes axes;
    // As on the CPU, an axis may be named twice.
    for (const int64_t given : c.list("axes", 1)) {
      // As on the CPU, a scalar stays one whatever axes are named.
      if (x->rank() == 0) break;
      const int axis = resolve_axis(given, x->rank());
      if (!contains(axes, axis)) axes.push_back(axis);
    }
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

/// The mean of integers fits their type, even where their sum does not.
Tensor mean(Tensor x, const Axes& axes) {
  return reduce(Reduction::mean, is_float(x->type) || bits(x->type) == 64 ? x : cast(x, DType::i64),
                axes);
}

Tensor log_sum_exp(Tensor x, const Axes& axes) {
  x = as_float(x);
  const Tensor peak = reduce(Reduction::max, x, axes);
  const Tensor shift = where(less(abs(peak), std::numeric_limits<double>::infinity()), peak, 0);
  return log(kSum(exp(x - shift), axes)) + shift;
}

Lowering finding(Reduction reduction) {
  return [reduction](Context& c) {
    if (c[0]->rank() == 0) return fill(c.graph(), DType::i64, {}, {});
    const int axis = resolve_axis(c.integer("axis", 0), c[0]->rank());
    const Dim size = c[0]->shape[axis];
    const Tensor found =
        c.flag("select_last_index")
            ? sizes(c.graph(), {}, {size - 1}) - reduce(reduction, reversed(c[0], axis), {axis})
            : reduce(reduction, c[0], {axis});
    return c.flag("keepdims", true) ? found : squeeze(found, {axis});
  };
}

}  // namespace

Moments moments(Tensor x, const Axes& axes, bool centred) {
  const Tensor mean = reduce(Reduction::mean, x, axes);
  const Tensor spread = centred ? x - mean : x;
  return {centred ? mean : fill(*x->graph, x->type, mean->shape, {}),
          reduce(Reduction::mean, spread * spread, axes)};
}

void add_reduction_operators(OperatorTable& table) {
  table.add("ReduceSum", 1, reducing(kSum)).reads("axes").flags("keepdims noop_with_empty_axes");
  table.add("ReduceMean", 1, reducing(mean)).reads("axes").flags("keepdims noop_with_empty_axes");
  table.add("ReduceProd", 1, reducing(plain<Reduction::product>))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceMin", 1, reducing(plain<Reduction::min>))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceMax", 1, reducing(plain<Reduction::max>))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceL1", 1, reducing([](Tensor x, const Axes& axes) { return kSum(abs(x), axes); }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table
      .add("ReduceL2", 1, reducing([](Tensor x, const Axes& axes) {
             return sqrt(kSum(as_float(x) * as_float(x), axes));
           }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table
      .add("ReduceSumSquare", 1,
           reducing([](Tensor x, const Axes& axes) { return kSum(x * x, axes); }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table
      .add("ReduceLogSum", 1,
           reducing([](Tensor x, const Axes& axes) { return log(as_float(kSum(x, axes))); }))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ReduceLogSumExp", 1, reducing(log_sum_exp))
      .reads("axes")
      .flags("keepdims noop_with_empty_axes");
  table.add("ArgMax", 1, finding(Reduction::arg_max))
      .reads("axis")
      .flags("keepdims select_last_index");
  table.add("ArgMin", 1, finding(Reduction::arg_min))
      .reads("axis")
      .flags("keepdims select_last_index");
}

}  // namespace reprise
