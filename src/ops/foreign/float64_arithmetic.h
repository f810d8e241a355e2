// The operators on the bits of float64.
#pragma once

#include <string_view>

#include "ir/contents.h"

namespace reprise {

/// Whether InFloat64 can do what ONNX's operator `type` does with that many operands.
bool is_float64_operation(std::string_view type, size_t operands);

}  // namespace reprise
