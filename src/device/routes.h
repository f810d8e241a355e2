// The devices that a value of the option `backend` offers, and the ways to reach each.
//
// `auto` numbers them as WebGPU does. If that has none it takes Vulkan's, and then OpenCL's.
#pragma once

#include "device/adapters.h"

namespace reprise {

constexpr const char* kAutoBackend = "auto";

/// `auto`, and the backends.
std::vector<std::string> backend_choices();
/// The one that REPRISE_BACKEND names, or else `auto`.
std::string default_backend();

/// One device, as each backend sees it that may be used for it.
struct Routes {
  std::vector<const Adapter*> adapters;  ///< the fastest first
  std::string reason;                    ///< why `auto` puts that one first
  bool falls_back = false;               ///< the reason is that a better backend is missing

  const Adapter& first() const { return *adapters[0]; }
};

struct Devices {
  std::vector<Routes> list;  ///< a position here is a `deviceId`
  std::string problem;       ///< why the list is empty
};

const Devices& devices_of(const std::string& backend);
/// Fails, with the reason, if there is none.
const Routes& find_device(const std::string& backend, size_t id);
/// The same list. OpenCL's drivers start threads when they are asked, and a process forked after
/// that could not use them, so they are asked in a process of their own.
std::vector<AdapterName> device_names(const std::string& backend);

/// PIX sees only Direct3D. If the GPU lacks that, it warns, and other debuggers still get their
/// frames.
Routes through_d3d12(const Routes& device, const std::function<void(const std::string&)>& warn);
/// The same GPU as WebGPU sees it, if `auto` has put `adapter` before that. Otherwise null.
const Adapter* displaced_by(const Adapter& adapter);

/// `device`, or the second choice that `first_working` has taken for it.
Routes as_last_opened(const Routes& device);

/// The first of them whose device opens. If that is a second choice, `warn` hears why, once in a
/// process.
const Adapter& first_working(const Routes& device, Debugging wanted,
                             const std::function<void(const std::string&)>& warn);

}  // namespace reprise
