#pragma once

#include "device/adapters.h"

namespace reprise::webgpu {

/// Fails, saying what to install, if there is none.
std::vector<Adapter> list_adapters();

}  // namespace reprise::webgpu
