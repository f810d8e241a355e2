// ConvTranspose and its relatives.
#include "ops/table.h"

namespace reprise {

void add_transposed_convolution_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
