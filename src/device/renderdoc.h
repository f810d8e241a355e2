// RenderDoc's interface for the program that it is inside. Once loaded, RenderDoc listens on a
// network port, so nothing loads it unless the user asks.
#pragma once

#include <filesystem>
#include <functional>

namespace reprise::renderdoc {

/// Vulkan instances that `make_instances` creates have RenderDoc's layer. Fails, saying what to
/// install, if there is none.
void load_with(const std::function<void()>& make_instances);

/// Looks for RenderDoc in the process, which it also is if it started the program.
bool find();
/// Whether `find` or `load_with` has succeeded.
bool is_found();
/// Then every instance has its layer.
bool started_the_program();

/// The work between these two calls is one capture. `device` is a `Device::debugger_key`.
void begin_capture(void* device);
void end_capture(void* device, const std::filesystem::path& file);

}  // namespace reprise::renderdoc
