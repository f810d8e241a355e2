// Loss functions.
#include "ops/table.h"

namespace reprise {

void add_loss_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
