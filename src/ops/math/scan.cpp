// Running sums and products.
#include "ir/order.h"
#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

Lowering cumulative(ScalarOp op) {
  return [op](Context& c) {
    const std::vector<int64_t> axes = c.integers(1);
    require(axes.size() == 1, "the axis must be one value, not ", axes.size());
    const int axis = resolve_axis(axes[0], c[0]->rank());
    Tensor x = move_axis(widen(c[0]), axis, -1);
    if (c.flag("reverse")) x = reversed(x, -1);
    if (c.flag("exclusive")) x = pad_axis(x, x->rank() - 1, 1, -1, identity_of(op, x->type));
    x = cast(scan(op, x), c[0]->type);
    return move_axis(c.flag("reverse") ? reversed(x, -1) : x, -1, axis);
  };
}

}  // namespace

void add_scan_operators(OperatorTable& table) {
  table.add("CumProd", 26, cumulative(ScalarOp::multiply)).flags("exclusive reverse");
  table.add("CumSum", 11, cumulative(ScalarOp::add)).flags("exclusive reverse");
}

}  // namespace reprise
