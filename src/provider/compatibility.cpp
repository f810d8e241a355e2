#include "provider/compatibility.h"

#include "base/parse.h"
#include "engine/model_key.h"
#include "engine/saved_model.h"

namespace reprise {
namespace {

constexpr std::string_view kFormat = "reprise-model";
/// Stands for whichever backend the reader has by default.
constexpr std::string_view kDefault = "default";

std::string sealed_text(const Adapter& adapter, std::string_view contents) {
  return cat("compatible ", adapter.backend, ' ', device_key(adapter.capabilities), ' ', contents);
}

}  // namespace

std::string compatibility_info(const Adapter& adapter, const std::string& backend,
                               const std::string& contents) {
  return cat(kFormat, ' ', kSavedModelVersion, ' ',
             backend == default_backend() ? kDefault : std::string_view(backend), ' ', contents,
             ' ', contents.empty() ? "" : make_seal(sealed_text(adapter, contents)));
}

OrtCompiledModelCompatibility compatibility_of(
    std::string_view info, const std::function<const Adapter*(const std::string&)>& adapter_for) {
  if (take_until(info, ' ') != kFormat) return OrtCompiledModelCompatibility_EP_NOT_APPLICABLE;
  const int version = parse_integer<int>(take_until(info, ' ')).value_or(0);
  if (version < 1 || version > kSavedModelVersion)
    return OrtCompiledModelCompatibility_EP_UNSUPPORTED;
  const std::string_view backend = take_until(info, ' ');
  const std::string_view contents = take_until(info, ' ');
  const auto find = [&](const std::string& name) -> const Adapter* {
    try {
      return adapter_for(name);
    } catch (const Error&) {
      return nullptr;
    }
  };
  const Adapter* adapter = find(backend == kDefault ? default_backend() : std::string(backend));
  if (adapter != nullptr && is_sealed(sealed_text(*adapter, contents), info))
    return OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL;
  return adapter != nullptr || find(kAutoBackend) != nullptr
             ? OrtCompiledModelCompatibility_EP_SUPPORTED_PREFER_RECOMPILATION
             : OrtCompiledModelCompatibility_EP_UNSUPPORTED;
}

}  // namespace reprise
