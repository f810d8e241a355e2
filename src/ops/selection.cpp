// Operators that keep some of their input: Compress, Unique, NonMaxSuppression.
#include "ops/table.h"

namespace reprise {

void add_selection_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
