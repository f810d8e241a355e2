// The Vulkan backend, as the rest of the project sees it.
#pragma once

#include "device/adapters.h"

namespace reprise::vulkan {

std::vector<Adapter> list_adapters();

}  // namespace reprise::vulkan
