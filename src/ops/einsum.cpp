// Einsum.
#include "ops/table.h"

namespace reprise {

void add_einsum_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
