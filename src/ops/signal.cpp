// Fourier transforms and windows.
#include "ops/table.h"

namespace reprise {

void add_signal_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
