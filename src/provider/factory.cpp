// The plugin's entry points: it offers ONNX Runtime one device for each adapter.
#include <algorithm>
#include <atomic>
#include <cctype>

#include "device/open_devices.h"
#include "provider/coexistence.h"
#include "provider/compatibility.h"
#include "provider/offers.h"
#include "provider/provider.h"
#include "provider/transfer.h"
#include "reprise/reprise.h"

namespace reprise {
namespace {

std::map<std::string, std::string> options_of(const OrtSessionOptions* session,
                                              const char* provider) {
  std::string prefix = cat("ep.", provider, '.');
  std::ranges::transform(prefix, prefix.begin(), [](unsigned char c) { return std::tolower(c); });
  std::map<std::string, std::string> options;
  for (const auto& [key, value] : entries_of(session)) {
    if (key.starts_with(prefix)) options.emplace(key.substr(prefix.size()), value);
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
  explicit Factory(const char* name)
      : OrtEpFactory{kHeaderVersion}, name_(name), copy_kernels_(make_copy_kernels(name)) {
    choose_memory_vendor();
    GetName = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->name_;
    };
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
    ReleaseEp = [](OrtEpFactory* self, OrtEp* ep) noexcept {
      if (ep != &static_cast<Factory*>(self)->idle_) delete static_cast<Provider*>(ep);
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
    ValidateCompiledModelCompatibilityInfo = [](OrtEpFactory* self,
                                                const OrtHardwareDevice* const* devices,
                                                size_t count, const char* info,
                                                OrtCompiledModelCompatibility* answer) noexcept {
      return guarded([&] {
        *answer = compatibility_of(info == nullptr ? "" : info, [&](const std::string& backend) {
          const Offers& offers = static_cast<Factory*>(self)->offers_;
          return as_last_opened(
                     find_device(backend,
                                 offers.device_of(count > 0 ? devices[0] : nullptr, backend)))
              .adapters[0];
        });
      });
    };
  }

 private:
  OrtEp* create_provider(const OrtHardwareDevice* chosen, const OrtSessionOptions* session,
                         const OrtLogger* logger) {
    if (offers_.is_decoy(chosen)) return &idle_;
    Options options = parse_options(options_of(session, name_));
    const std::optional<size_t> id = requested_device(options);
    const Adapter& adapter = choose_adapter(
        options, id ? *id : offers_.device_of(chosen, options.backend),
        [logger](const std::string& text) { log(logger, ORT_LOGGING_LEVEL_WARNING, text); });
    const char* backend = options.backend == kAutoBackend ? kAutoBackend : adapter.backend.c_str();
    auto provider = std::make_unique<Provider>(name_, std::move(options), adapter, session,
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

  const char* name_;
  IdleProvider idle_{name_};
  Owned<OrtKernelRegistry> copy_kernels_;
  Offers offers_;
  std::once_flag software_warning_;
};

}  // namespace
}  // namespace reprise

extern "C" {

REPRISE_API OrtStatus* CreateEpFactories(const char* name, const OrtApiBase* base,
                                         const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                         size_t room, size_t* count) {
  *count = 0;
  if (!reprise::load_ort(*base))
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "Reprise needs ONNX Runtime 1.27 or later");
  return reprise::guarded([&] {
    reprise::pin_this_library();
    reprise::require(room > 0, "there is no room for Reprise's factory");
    factories[0] = new reprise::Factory(reprise::provider_name(name == nullptr ? "" : name));
    *count = 1;
  });
}

REPRISE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  reprise::finish_all_devices();
  return reprise::guarded([&] { reprise::keep_for_ever(factory); });
}

}  // extern "C"
