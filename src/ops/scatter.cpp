// Operators that write at positions which are data.
#include "ops/table.h"

namespace reprise {

void add_scatter_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
