// The com.microsoft operators that ONNX Runtime's optimisers leave in files.
#include "ops/table.h"

namespace reprise {

void add_microsoft_operators(OperatorTable& /*table*/) {}

}  // namespace reprise
