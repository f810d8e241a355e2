// Inverse and hyperbolic functions.
#include "ops/table.h"

namespace reprise {

void add_trigonometry_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
