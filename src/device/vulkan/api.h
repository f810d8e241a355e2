// Vulkan, through volk, which loads it when it is first asked for.
#pragma once

#include <volk.h>

#include <algorithm>
#include <string_view>
#include <vector>

namespace reprise::vulkan {

/// Fails if `result` is an error.
void check_result(VkResult result, std::string_view action);

/// The answer of a call that takes a count and an array last, and is made twice.
template <class Item, class Function, class... Arguments>
std::vector<Item> list_of(const Item& blank, Function function, Arguments... arguments) {
  uint32_t count = 0;
  function(arguments..., &count, nullptr);
  std::vector<Item> items(count, blank);
  if (count > 0) function(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

inline bool has_extension(const std::vector<VkExtensionProperties>& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const auto& item) { return item.extensionName == name; });
}

}  // namespace reprise::vulkan
