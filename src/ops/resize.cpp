// Resize and Upsample.
#include "ops/table.h"

namespace reprise {

void add_resize_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
