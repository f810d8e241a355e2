// NVIDIA's driver lowers the clocks of a card that idles under a graphics API, but not while a
// compute context is open on it, as OpenCL's is.
#include "device/keep_warm.h"

#include <algorithm>

#include "device/open_devices.h"

namespace reprise {
namespace {

/// The cards of the same model as `adapter`, as `backend` lists them, each once.
std::vector<const Adapter*> namesakes(const Adapter& adapter, const std::string& backend) {
  std::vector<const Adapter*> found;
  for (const Adapter& other : adapters(backend).list) {
    if (other.capabilities.name == adapter.capabilities.name &&
        (backend != adapter.backend || other.api == adapter.api))
      found.push_back(&other);
  }
  return found;
}

}  // namespace

std::optional<std::string> keep_warm(const Adapter& adapter) {
  if (adapter.capabilities.vendor != Vendor::nvidia) return "only NVIDIA's driver allows it";
  // Cards of one model are taken to come in the same order.
  const std::vector<const Adapter*> own = namesakes(adapter, adapter.backend);
  const std::vector<const Adapter*> compute = namesakes(adapter, "opencl");
  const auto self = std::ranges::find(own, &adapter);
  if (self == own.end() || compute.size() != own.size())
    return "it needs NVIDIA's OpenCL driver, which does not list this GPU";
  try {
    open_device(*compute[self - own.begin()]);
  } catch (const Error& error) {
    return error.what();
  }
  return std::nullopt;
}

}  // namespace reprise
