// One device for each adapter, which the whole process shares, as it does its pipelines.
#pragma once

#include "device/adapters.h"

namespace reprise {

/// The adapter's device: a new one if the last was lost. A new one has the larger of `wanted` and
/// what REPRISE_DEBUGGER asks for.
std::shared_ptr<Device> open_device(const Adapter& adapter, Debugging wanted = Debugging::none);

/// Forgets an adapter that is about to be destroyed.
void close_device(const Adapter& adapter);

/// Whether this process was forked from one that had opened a device.
bool has_inherited_devices();

/// Waits for the work of every device, and saves its pipelines. A driver's threads must be idle
/// when its library is torn down.
void finish_all_devices() noexcept;

/// Shares pipelines with equal source, and keeps recent ones for the next session. `compiled` is
/// set when there was none to share.
PipelinePtr cached_pipeline(const std::shared_ptr<Device>& device, const shader::Source& source,
                            bool checked, bool& compiled);

}  // namespace reprise
