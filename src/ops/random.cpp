// Random tensors.
#include "ops/table.h"

namespace reprise {

void add_random_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
