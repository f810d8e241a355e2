#include "provider/ort.h"

#include <new>

namespace reprise {
namespace {

const OrtApi* api = nullptr;

}  // namespace

bool load_ort(const OrtApiBase& base) {
  api = base.GetApi(kHeaderVersion);
  return api != nullptr;
}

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
    return ort().CreateStatus(fault == Fault::invalid ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                              error.what());
  } catch (const std::bad_alloc&) {
    return ort().CreateStatus(ORT_FAIL, "Reprise ran out of host memory");
  } catch (const std::exception& error) {
    return ort().CreateStatus(ORT_RUNTIME_EXCEPTION, error.what());
  } catch (...) {
    return ort().CreateStatus(ORT_RUNTIME_EXCEPTION, "internal error in Reprise");
  }
}

void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& message) {
  ort().ReleaseStatus(ort().Logger_LogMessage(logger, level, message.c_str(), ORT_TSTR("reprise"),
                                              0, kProviderName));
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
