// Operators that sample an image between its pixels.
#include "ops/table.h"

namespace reprise {

void add_sampling_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
