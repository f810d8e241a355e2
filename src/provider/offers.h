// The devices that ONNX Runtime is offered. Its own list misses GPUs in containers, so they are
// made from the default backend's adapters.
#pragma once

#include <optional>
#include <vector>

#include "device/routes.h"
#include "provider/ort.h"

namespace reprise {

constexpr const char* kVendor = "Reprise";

/// With no adapter there is still a device, so that a session that names the provider can say what
/// is wrong. It is a CPU, which no policy that wants a GPU takes. A policy that wants a CPU would,
/// so a decoy ranks before it, whose provider does nothing.
class Offers {
 public:
  /// Returns how many it made, of at most `room`.
  size_t make(OrtEpFactory* factory, OrtEpDevice** devices, size_t room);

  bool is_decoy(const OrtHardwareDevice* device) const {
    return device != nullptr && device == decoy_.get();
  }
  /// The id, in `backend`, of the adapter that `device` stands for.
  size_t device_of(const OrtHardwareDevice* device, const std::string& backend) const;

 private:
  void describe();

  std::vector<AdapterName> adapters_;
  std::vector<Owned<OrtHardwareDevice>> hardware_;
  std::vector<Owned<OrtMemoryInfo>> memories_;
  Owned<OrtHardwareDevice> decoy_{nullptr, nullptr};
};

/// The decoy's provider.
class IdleProvider : public OrtEp {
 public:
  explicit IdleProvider(const char* name);

 private:
  const char* name_;
};

}  // namespace reprise
