// Movement in blocks and sequences.
#include "ops/table.h"

namespace reprise {

void add_rearrangement_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
