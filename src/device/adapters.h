// The backends, and the adapters that each finds.
#pragma once

#include <functional>

#include "base/platform.h"
#include "device/device.h"

namespace reprise {

struct Adapter {
  std::string backend;
  std::string api;  ///< what the backend runs on
  std::string driver;
  uint32_t vendor_id = 0;
  uint32_t device_id = 0;
  Capabilities capabilities;
  bool has_frames = true;  ///< a GPU debugger can capture its work
  std::function<std::shared_ptr<Device>(Debugging)> open;
  bool preferred = false;   ///< by `auto`, over WebGPU on the same GPU
  const char* reason = "";  ///< for that
};

struct AdapterName {
  AdapterKind kind = AdapterKind::software;
  uint32_t vendor_id = 0;
  uint32_t device_id = 0;
  std::string name;
};

struct Adapters {
  std::vector<Adapter> list;  ///< fastest kind first
  std::string problem;        ///< why the list is empty
};

std::vector<std::string> backends();

/// The backend's libraries are loaded by the first call.
const Adapters& adapters(const std::string& backend);

/// What a backend knows of an adapter, and what follows from that. `vendor_id` is PCI's.
Capabilities capabilities_of(std::string name, AdapterKind kind, uint32_t vendor_id,
                             const Limits& limits);

/// Whether opening `adapter`, which `lister` listed, would share memory with that other process.
/// lavapipe's instance has such memory, so a fork needs a new one. On NVIDIA's driver a new one
/// fails.
inline bool shares_with_parent(const Adapter& adapter, int64_t lister) {
  return adapter.capabilities.kind == AdapterKind::software && lister != process_id();
}

}  // namespace reprise
