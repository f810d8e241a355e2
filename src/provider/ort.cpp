#include "provider/ort.h"

#include <charconv>
#include <new>

#include "trace/verbose.h"

namespace reprise {
namespace {

const OrtApi* api = nullptr;
int minor_version = 0;

OrtStatus* logged_status(OrtErrorCode code, const char* message) noexcept {
  std::string text;
  try {
    // Python cannot raise a message that is not UTF-8, and names come from the model.
    text = valid_utf8(message);
    Verbose::from_environment().error(text);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the status still tells
  }
  return ort().CreateStatus(code, text.empty() ? message : text.c_str());
}

}  // namespace

bool load_ort(const OrtApiBase& base) {
  api = base.GetApi(kHeaderVersion);
  const std::string_view version = base.GetVersionString();
  const std::string_view minor = version.substr(version.find('.') + 1);
  std::from_chars(minor.data(), minor.data() + minor.size(), minor_version);
  return api != nullptr && (minor_version >= 27 || !version.starts_with("1."));
}

int ort_minor_version() { return minor_version; }
const OrtApi& ort() { return *api; }
const OrtEpApi& ort_ep() { return *api->GetEpApi(); }

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const Owned<OrtStatus> owned(status, ort().ReleaseStatus);
  fail(Fault::invalid, ort().GetErrorMessage(status));
}

OrtStatus* current_status() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    const Fault fault = error.fault();
    return logged_status(fault == Fault::invalid ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const std::bad_alloc&) {
    return logged_status(ORT_FAIL, "Reprise ran out of host memory");
  } catch (const std::exception& error) {
    return logged_status(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return logged_status(ORT_RUNTIME_EXCEPTION, "internal error in Reprise");
  }
}

void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& message) {
  ort().ReleaseStatus(ort().Logger_LogMessage(logger, level, message.c_str(), ORT_TSTR("reprise"),
                                              0, kProviderName));
}

std::map<std::string, std::string> entries_of(const OrtSessionOptions* session) {
  const Owned<OrtKeyValuePairs> pairs(
      get<OrtKeyValuePairs*>(ort().GetSessionOptionsConfigEntries, session),
      ort().ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  ort().GetKeyValuePairs(pairs.get(), &keys, &values, &count);
  std::map<std::string, std::string> entries;
  for (size_t i = 0; i < count; ++i) entries.emplace(keys[i], values[i]);
  return entries;
}

std::filesystem::path model_path(const OrtGraph* graph) {
  const auto* path = get<const ORTCHAR_T*>(ort().Graph_GetModelPath, graph);
  return path == nullptr ? std::filesystem::path() : path;
}

TensorInfo info_of(const OrtValue* tensor) {
  TensorInfo info{};
  const int64_t* sizes = nullptr;
  size_t rank = 0;
  check(ort().GetTensorElementTypeAndShapeDataReference(tensor, &info.type, &sizes, &rank));
  info.shape.assign(sizes, sizes + rank);
  return info;
}

}  // namespace reprise
