#pragma once

#include "onnx/reader/file.h"

namespace reprise::onnx {

/// The ModelProto in `file`, without the raw data of its large initializers. Each of those has
/// instead external data of an empty location, which means this file.
std::string skeleton_of(const File& file, Budget& budget);

}  // namespace reprise::onnx
