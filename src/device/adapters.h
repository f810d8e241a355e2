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
};

struct AdapterName {
  AdapterKind kind = AdapterKind::software;
  uint32_t vendor_id = 0;
  uint32_t device_id = 0;
  std::string name;
};

struct Adapters {
  std::vector<Adapter> list;  ///< fastest kind first; a position here is a `deviceId`
  std::string problem;        ///< why the list is empty
};

std::vector<std::string> backends();
/// The one that REPRISE_BACKEND names, or else the first.
std::string default_backend();

/// The backend's libraries are loaded by the first call.
const Adapters& adapters(const std::string& backend);
/// The same list. OpenCL's drivers start threads when they are asked, and a process forked after
/// that could not use them, so they are asked in a process of their own.
std::vector<AdapterName> adapter_names(const std::string& backend);

/// Fails, with the reason, if there is none.
const Adapter& find_adapter(const std::string& backend, size_t id);

/// Whether opening `adapter`, which `lister` listed, would share memory with that other process.
/// lavapipe's instance has such memory, so a fork needs a new one. On NVIDIA's driver a new one
/// fails.
inline bool shares_with_parent(const Adapter& adapter, int64_t lister) {
  return adapter.capabilities.kind == AdapterKind::software && lister != process_id();
}

}  // namespace reprise
