// Indices out of range: found on the host where it has them, or else reported by the device.
#pragma once

#include "plan/layout.h"
#include "runtime/tensor.h"

namespace reprise {

/// Fails on an index out of range. Returns whether the host could check all of the Program's.
bool check_indices_on_host(const Program& program, const Sizes& sizes,
                           std::span<const DeviceTensor> inputs);

/// Fails if a kernel has written the record.
void check_error_record(const Program& program, const Sizes& sizes,
                        std::span<const std::byte> record);

}  // namespace reprise
