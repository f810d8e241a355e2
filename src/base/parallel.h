#pragma once

#include <cstddef>
#include <functional>
#include <span>

namespace reprise {

/// Calls `work` for 0 to `count` - 1 on the machine's cores, and rethrows the first failure.
void parallel_for(size_t count, const std::function<void(size_t)>& work);

/// One thread cannot fill the memory bus, least of all when it faults new pages in.
void parallel_copy(std::span<const std::byte> from, std::span<std::byte> to);

}  // namespace reprise
