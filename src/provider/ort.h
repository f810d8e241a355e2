// ONNX Runtime's C interface, and the translation between its statuses and Errors.
#pragma once

#include <onnxruntime_c_api.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/error.h"

namespace reprise {

constexpr const char* kProviderName = "RepriseExecutionProvider";
/// Registered under this name, the library answers to it instead.
constexpr const char* kMicrosoftsName = "WebGpuExecutionProvider";

/// The headers are those of API 26. Version 27 only appends to the structures, and `Provider`
/// declares what it appends.
constexpr uint32_t kHeaderVersion = 26;
constexpr uint32_t kProviderVersion = 27;

/// False if this ONNX Runtime is too old.
bool load_ort(const OrtApiBase& base);
/// The 31 of version 1.31.1.
int ort_minor_version();
const OrtApi& ort();
const OrtEpApi& ort_ep();

/// Turns a failure into an Error.
void check(OrtStatus* status);

/// Turns the exception being handled into a status.
OrtStatus* current_status() noexcept;

/// Runs `body` at a C boundary, where no exception may pass.
template <class Body>
OrtStatus* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

/// The value that `function` writes to its last parameter.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

/// A list that is read by asking for its length first.
template <class Item, class Count, class Fill, class Owner>
std::vector<const Item*> get_list(Count count, Fill fill, const Owner* owner) {
  std::vector<const Item*> items(get<size_t>(count, owner));
  if (!items.empty()) check(fill(owner, items.data(), items.size()));
  return items;
}

template <class T>
using Owned = std::unique_ptr<T, void(ORT_API_CALL*)(T*)>;

void log(const OrtLogger* logger, OrtLoggingLevel level, const std::string& message);

std::map<std::string, std::string> entries_of(const OrtSessionOptions* session);
/// Of the model that holds `graph`. Empty if that was given as bytes.
std::filesystem::path model_path(const OrtGraph* graph);

struct TensorInfo {
  ONNXTensorElementDataType type;
  std::vector<int64_t> shape;
};
TensorInfo info_of(const OrtValue* tensor);

}  // namespace reprise
