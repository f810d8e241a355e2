#pragma once

#include "device/adapters.h"

namespace reprise::opencl {

/// Fails, saying what to install, if there is none.
std::vector<Adapter> list_adapters();

/// Whether Reprise or its host has loaded OpenCL.
bool is_loaded();

}  // namespace reprise::opencl
