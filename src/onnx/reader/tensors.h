// From a TensorProto to a constant.
#pragma once

#include "onnx/reader/file.h"
#include "onnx/subgraph.h"

namespace reprise::onnx {

std::string_view name_of_tensor(std::string_view message);

/// It has no `constant` if the device has neither its type nor a stand-in. A large one borrows
/// from its file.
OnnxValue read_tensor(std::string_view message, const FindFile& find, Budget& budget);
/// Of a Constant node that has numbers instead of a tensor.
OnnxValue constant_of(const Attribute& numbers);

}  // namespace reprise::onnx
