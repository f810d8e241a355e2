// The plugin's entry points: it offers ONNX Runtime one device for each adapter.
#include <algorithm>
#include <atomic>
#include <cctype>

#include "device/open_devices.h"
#include "provider/coexistence.h"
#include "provider/offers.h"
#include "provider/provider.h"
#include "provider/transfer.h"
#include "reprise/reprise.h"

namespace reprise {
namespace {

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

/// The option `backend` of the latest session.
std::atomic<const char*> last_backend;

/// A caller's tensor names no backend. It moves to whichever session it is given to, and starts on
/// the likeliest backend: that of the latest session, or else the first that has the adapter.
const Adapter& adapter_for_tensors(size_t id) {
  std::vector<std::string> names = backends();
  const char* last = last_backend;
  names.insert(names.begin(), last == nullptr ? default_backend() : last);
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return id < devices_of(name).list.size(); });
  return first_working(find_device(found == names.end() ? names[0] : *found, id), Debugging::none,
                       {});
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
      return guarded(
          [&] { *count = static_cast<Factory*>(self)->offers_.make(self, devices, room); });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const* devices,
                  const OrtKeyValuePairs* const*, size_t count, const OrtSessionOptions* options,
                  const OrtLogger* logger, OrtEp** ep) noexcept {
      return guarded([&] {
        *ep = static_cast<Factory*>(self)->create_provider(count > 0 ? devices[0] : nullptr,
                                                           options, logger);
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* ep) noexcept {
      if (ep != idle_provider()) delete static_cast<Provider*>(ep);
    };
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
  OrtEp* create_provider(const OrtHardwareDevice* chosen, const OrtSessionOptions* session,
                         const OrtLogger* logger) {
    if (offers_.is_decoy(chosen)) return idle_provider();
    Options options = parse_options(options_of(session));
    const std::optional<size_t> id = requested_device(options);
    const Adapter& adapter = choose_adapter(
        options, id ? *id : offers_.device_of(chosen, options.backend),
        [logger](const std::string& text) { log(logger, ORT_LOGGING_LEVEL_WARNING, text); });
    const char* backend = options.backend == kAutoBackend ? kAutoBackend : adapter.backend.c_str();
    auto provider = std::make_unique<Provider>(std::move(options), adapter, session,
                                               copy_kernels_.get(), logger);
    last_backend = backend;
    if (find_device(backend, 0).first().capabilities.kind == AdapterKind::software) {
      std::call_once(software_warning_, [&] {
        log(logger, ORT_LOGGING_LEVEL_WARNING,
            cat("No GPU was found. Reprise is using the software adapter ",
                adapter.capabilities.name, ", which is slow."));
      });
    }
    return provider.release();
  }

  Owned<OrtKernelRegistry> copy_kernels_;
  Offers offers_;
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
    reprise::pin_this_library();
    reprise::require(room > 0, "there is no room for Reprise's factory");
    factories[0] = new reprise::Factory;
    *count = 1;
  });
}

REPRISE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  reprise::finish_all_devices();
  return reprise::guarded([&] { reprise::keep_for_ever(factory); });
}

}  // extern "C"
