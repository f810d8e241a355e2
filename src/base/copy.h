// Large copies on the host. One thread cannot fill the memory bus, so they use several.
#pragma once

#include <cstddef>
#include <span>

namespace reprise {

void parallel_copy(std::span<const std::byte> from, std::span<std::byte> to);

/// From memory that a device wrote, which some systems map without caching.
void copy_from_mapped(std::span<const std::byte> from, std::span<std::byte> to);

/// To memory that a device will read, on this thread alone. The caller has its own pieces. A
/// partial last word is filled with zeros.
void copy_to_mapped(std::span<const std::byte> from, std::span<std::byte> to);

}  // namespace reprise
