#include "provider/offers.h"

#include <algorithm>
#include <map>
#include <span>

#include "provider/coexistence.h"

namespace reprise {
namespace {

Owned<OrtKeyValuePairs> pairs_of(const std::map<std::string, std::string>& entries) {
  OrtKeyValuePairs* pairs = nullptr;
  ort().CreateKeyValuePairs(&pairs);
  for (const auto& [key, value] : entries) ort().AddKeyValuePair(pairs, key.c_str(), value.c_str());
  return {pairs, ort().ReleaseKeyValuePairs};
}

/// Among devices of one type, a policy takes a discrete one first, and then one whose vendor is its
/// provider's.
Owned<OrtHardwareDevice> hardware_of(OrtHardwareDeviceType type, const AdapterName& adapter,
                                     bool preferred) {
  const auto metadata = pairs_of(
      {{"adapter", adapter.name}, {"Discrete", adapter.kind == AdapterKind::discrete ? "1" : "0"}});
  return {
      get<OrtHardwareDevice*>(ort_ep().CreateHardwareDevice, type, adapter.vendor_id,
                              adapter.device_id, preferred ? kVendor : "Software", metadata.get()),
      ort_ep().ReleaseHardwareDevice};
}

}  // namespace

void Offers::describe() {
  try {
    adapters_ = device_names(default_backend());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): creating a session will say it
  }
  for (const AdapterName& adapter : adapters_) {
    hardware_.push_back(
        hardware_of(OrtHardwareDeviceType_GPU, adapter, adapter.kind != AdapterKind::software));
  }
  if (adapters_.empty()) {
    hardware_.push_back(hardware_of(OrtHardwareDeviceType_CPU, {}, false));
    decoy_ = hardware_of(OrtHardwareDeviceType_CPU, {}, true);
  }
  for (int32_t id = 0; id < std::ssize(hardware_); ++id) {
    // This name and vendor 0 are what Python's device string "webgpu" stands for.
    memories_.emplace_back(
        get<OrtMemoryInfo*>(ort().CreateMemoryInfo_V2, "WebGPU_Buf", OrtMemoryInfoDeviceType_GPU,
                            memory_vendor(), id, OrtDeviceMemoryType_DEFAULT, size_t{0},
                            OrtDeviceAllocator),
        ort().ReleaseMemoryInfo);
  }
}

size_t Offers::make(OrtEpFactory* factory, OrtEpDevice** devices, size_t room) {
  if (hardware_.empty()) describe();
  size_t count = 0;
  for (; count < std::min(hardware_.size(), room); ++count) {
    const auto metadata = pairs_of({{"adapter", adapters_.empty() ? "" : adapters_[count].name}});
    // Python's option device_id chooses by this entry.
    const auto options = pairs_of({{"device_id", cat(count)}});
    check(ort_ep().CreateEpDevice(factory, hardware_[count].get(), metadata.get(), options.get(),
                                  &devices[count]));
    check(ort_ep().EpDevice_AddAllocatorInfo(devices[count], memories_[count].get()));
  }
  if (decoy_ && count < room) {
    const auto metadata = pairs_of({{"adapter", ""}});
    check(ort_ep().CreateEpDevice(factory, decoy_.get(), metadata.get(), nullptr, &devices[count]));
    check(ort_ep().EpDevice_AddAllocatorInfo(devices[count++], memories_[0].get()));
  }
  return count;
}

size_t Offers::device_of(const OrtHardwareDevice* device, const std::string& backend) const {
  const std::vector<Routes>& list = devices_of(backend).list;
  const auto found = std::ranges::find(hardware_, device, &Owned<OrtHardwareDevice>::get);
  const size_t place = found == hardware_.end() ? 0 : found - hardware_.begin();
  if (place == 0 || list.empty()) return 0;
  // Another backend may order the cards otherwise.
  const std::string& name = adapters_.at(place).name;
  auto twins = std::ranges::count(std::span(adapters_).first(place), name, &AdapterName::name);
  for (size_t id = 0; id < list.size(); ++id) {
    if (list[id].first().capabilities.name == name && twins-- == 0) return id;
  }
  fail(Fault::invalid, "backend=", backend, " has no adapter ", name, ": choose one with deviceId");
}

IdleProvider::IdleProvider(const char* name) : OrtEp{kHeaderVersion}, name_(name) {
  GetName = [](const OrtEp* self) noexcept {
    return static_cast<const IdleProvider*>(self)->name_;
  };
  GetCapability = [](OrtEp*, const OrtGraph*, OrtEpGraphSupportInfo*) noexcept -> OrtStatus* {
    return nullptr;
  };
}

}  // namespace reprise
