// The plugin's entry points: it offers ONNX Runtime one device for each adapter.
#include <algorithm>
#include <atomic>
#include <cctype>

#include "device/open_devices.h"
#include "provider/coexistence.h"
#include "provider/provider.h"
#include "provider/transfer.h"
#include "provider/tuning_file.h"
#include "reprise/reprise.h"

namespace reprise {
namespace {

constexpr const char* kVendor = "Reprise";

std::map<std::string, std::string> options_of(const OrtSessionOptions* session) {
  std::string prefix = cat("ep.", kProviderName, '.');
  std::ranges::transform(prefix, prefix.begin(), [](unsigned char c) { return std::tolower(c); });
  const Owned<OrtKeyValuePairs> entries(
      get<OrtKeyValuePairs*>(ort().GetSessionOptionsConfigEntries, session),
      ort().ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort().GetKeyValuePairs(entries.get(), &keys, &values, &count);
  std::map<std::string, std::string> options;
  for (size_t i = 0; i < count; ++i) {
    if (std::string_view(keys[i]).starts_with(prefix))
      options.emplace(keys[i] + prefix.size(), values[i]);
  }
  return options;
}

/// The default backend's, or none if its name is wrong, which creating a session will say.
const std::vector<Adapter>& default_adapters() {
  static const auto& none = *new std::vector<Adapter>;
  try {
    return adapters(default_backend()).list;
  } catch (const Error&) {
    return none;
  }
}

std::atomic<const Adapter*> last_chosen;

/// A caller's tensor names no backend. It moves to whichever session it is given to, and starts on
/// the likeliest backend: that of the latest session, or else the first that has the adapter.
const Adapter& adapter_for_tensors(size_t id) {
  std::vector<std::string> names = backends();
  const Adapter* last = last_chosen;
  names.insert(names.begin(), last == nullptr ? default_backend() : last->backend);
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return id < adapters(name).list.size(); });
  return find_adapter(found == names.end() ? names[0] : *found, id);
}

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{kHeaderVersion}, copy_kernels_(make_copy_kernels()) {
    choose_memory_vendor();
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return kVendor; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept -> const char* { return REPRISE_VERSION; };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const*, size_t,
                             OrtEpDevice** devices, size_t room, size_t* count) noexcept {
      return guarded([&] { *count = static_cast<Factory*>(self)->offer_devices(devices, room); });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                  const OrtKeyValuePairs* const*, size_t count, const OrtSessionOptions* options,
                  const OrtLogger* logger, OrtEp** ep) noexcept {
      return guarded([&] {
        *ep = static_cast<Factory*>(self)->create_provider(count > 0 ? devices[0] : nullptr,
                                                           options, logger);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* ep) noexcept { delete static_cast<Provider*>(ep); };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return guarded([&] {
        *allocator = nullptr;  // ONNX Runtime's own, for the host
        if (info == nullptr) return;
        *allocator = make_shared_allocator(info, [id = get<int>(ort().MemoryInfoGetId, info)] {
          return std::make_shared<Memory>(open_device(adapter_for_tensors(id)), Memory::kNoBudget);
        });
      });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      release_allocator(allocator);
    };
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept {
      return guarded([&] { *transfer = make_data_transfer(); });
    };
  }

 private:
  /// ONNX Runtime's own list misses GPUs in containers, so these are made from the adapters. With
  /// no adapter there is still one, so that creating a session can say what is wrong.
  size_t offer_devices(OrtEpDevice** devices, size_t room) {
    const std::vector<Adapter>& list = default_adapters();
    offered_ = &list;
    const size_t count = std::min(std::max<size_t>(list.size(), 1), room);
    for (size_t i = 0; i < count; ++i) {
      const Adapter adapter = i < list.size() ? list[i] : Adapter{};
      OrtKeyValuePairs* pairs = nullptr;
      ort().CreateKeyValuePairs(&pairs);
      const Owned<OrtKeyValuePairs> metadata(pairs, ort().ReleaseKeyValuePairs);
      ort().AddKeyValuePair(pairs, "adapter", adapter.capabilities.name.c_str());
      if (i == hardware_.size()) {
        hardware_.emplace_back(
            get<OrtHardwareDevice*>(ort_ep().CreateHardwareDevice, OrtHardwareDeviceType_GPU,
                                    adapter.vendor_id, adapter.device_id, kVendor, pairs),
            ort_ep().ReleaseHardwareDevice);
        // This name and vendor 0 are what Python's device string "webgpu" stands for.
        memories_.emplace_back(
            get<OrtMemoryInfo*>(ort().CreateMemoryInfo_V2, "WebGPU_Buf",
                                OrtMemoryInfoDeviceType_GPU, memory_vendor(),
                                static_cast<int32_t>(i), OrtDeviceMemoryType_DEFAULT, size_t{0},
                                OrtDeviceAllocator),
            ort().ReleaseMemoryInfo);
      }
      // Python's option device_id chooses by this entry.
      ort().CreateKeyValuePairs(&pairs);
      const Owned<OrtKeyValuePairs> options(pairs, ort().ReleaseKeyValuePairs);
      ort().AddKeyValuePair(pairs, "device_id", cat(i).c_str());
      check(ort_ep().CreateEpDevice(this, hardware_[i].get(), metadata.get(), options.get(),
                                    &devices[i]));
      check(ort_ep().EpDevice_AddAllocatorInfo(devices[i], memories_[i].get()));
    }
    return count;
  }

  size_t choose_adapter(const Options& options, const OrtHardwareDevice* chosen) const {
    if (options.device_id) return *options.device_id;
    const std::vector<Adapter>& list = adapters(options.backend).list;
    const auto integrated = std::ranges::find(list, AdapterKind::integrated,
                                              [](const Adapter& a) { return a.capabilities.kind; });
    if (options.low_power && integrated != list.end()) return integrated - list.begin();
    const auto found = std::ranges::find(hardware_, chosen, &Owned<OrtHardwareDevice>::get);
    const size_t place = found == hardware_.end() ? 0 : found - hardware_.begin();
    if (place == 0 || list.empty()) return 0;
    // ONNX Runtime's devices are the default backend's. Others may order the cards otherwise.
    const auto name_of = [](const Adapter& a) { return a.capabilities.name; };
    const std::string name = name_of(offered_->at(place));
    auto twins = std::ranges::count(std::span(*offered_).first(place), name, name_of);
    for (size_t id = 0; id < list.size(); ++id) {
      if (name_of(list[id]) == name && twins-- == 0) return id;
    }
    fail(Fault::invalid, "backend=", options.backend, " has no adapter ", name,
         ": choose one with deviceId");
  }

  Provider* create_provider(const OrtHardwareDevice* chosen, const OrtSessionOptions* session,
                            const OrtLogger* logger) {
    Options options = parse_options(options_of(session));
    const Adapter& adapter = find_adapter(options.backend, choose_adapter(options, chosen));
    std::shared_ptr<Device> device = open_device(adapter, options.frames.needs());
    last_chosen = &adapter;
    if (options.tuning_file) {
      options.winners = read_winners(
          adapter, [&](const std::string& text) { log(logger, ORT_LOGGING_LEVEL_WARNING, text); });
    }
    if (find_adapter(options.backend, 0).capabilities.kind == AdapterKind::software) {
      std::call_once(software_warning_, [&] {
        log(logger, ORT_LOGGING_LEVEL_WARNING,
            cat("No GPU was found. Reprise is using the software adapter ",
                device->capabilities().name, ", which is slow."));
      });
    }
    return new Provider(std::move(options), device, copy_kernels_.get(), logger);
  }

  Owned<OrtKernelRegistry> copy_kernels_;
  const std::vector<Adapter>* offered_ = nullptr;
  std::vector<Owned<OrtHardwareDevice>> hardware_;
  std::vector<Owned<OrtMemoryInfo>> memories_;
  std::once_flag software_warning_;
};

}  // namespace
}  // namespace reprise

extern "C" {

REPRISE_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                         const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                         size_t room, size_t* count) {
  *count = 0;
  if (!reprise::load_ort(*base))
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Reprise needs ONNX Runtime 1.27 or later");
  return reprise::guarded([&] {
    reprise::require(room > 0, "there is no room for Reprise's factory");
    factories[0] = new reprise::Factory;
    *count = 1;
  });
}

REPRISE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  reprise::finish_all_devices();
  delete static_cast<reprise::Factory*>(factory);
  return nullptr;
}

}  // extern "C"
