#pragma once

#include <cstddef>
#include <functional>

namespace reprise {

/// Calls `work` for 0 to `count` - 1 on the machine's cores, and rethrows the first failure.
void parallel_for(size_t count, const std::function<void(size_t)>& work, size_t most_threads = 16);

}  // namespace reprise
