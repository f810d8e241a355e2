// Operators whose result depends on an order or on a count: sums along an axis, TopK, NonZero.
#include "ops/table.h"

namespace reprise {

void add_scan_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
