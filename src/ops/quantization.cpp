// Quantising, dequantising, and operators on quantised tensors.
#include "ops/table.h"

namespace reprise {

void add_quantization_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
