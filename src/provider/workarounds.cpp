#include "provider/workarounds.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <utility>

namespace reprise {
namespace {

Owned<OrtValue> scalar_at(float* value) {
  const Owned<OrtMemoryInfo> host(
      get<OrtMemoryInfo*>(ort().CreateCpuMemoryInfo, OrtDeviceAllocator, OrtMemTypeDefault),
      ort().ReleaseMemoryInfo);
  return {get<OrtValue*>(ort().CreateTensorWithDataAsOrtValue, host.get(), value, sizeof(float),
                         nullptr, size_t{0}, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
          ort().ReleaseValue};
}

struct EndedRun {
  uint64_t session = 0;
  bool queried = false;
};
thread_local EndedRun ended;

}  // namespace

void pin_allocator(const OrtKernelContext* context, const OrtValue* output) {
  if (ort_minor_version() >= 32) return;
  const auto* place = get<const OrtMemoryInfo*>(ort().GetTensorMemoryInfo, output);
  get<OrtAllocator*>(ort().KernelContext_GetAllocator, context, place);
}

std::string profile_event_name(const std::string& name) {
  if (ort_minor_version() >= 31) return valid_utf8(name);
  const std::string quoted = json_string(name);
  return quoted.substr(1, quoted.size() - 2);
}

void keep_for_ever(const void* object) {
  static std::mutex mutex;
  static auto& kept = *new std::vector<const void*>;
  const std::lock_guard lock(mutex);
  kept.push_back(object);
}

// The format keeps no name for a graph, and ONNX demands one. So that tells where there is no file
// to look at.
bool is_ort_format(const OrtGraph* graph) {
  if (*get<const char*>(ort().Graph_GetName, graph) != '\0') return false;
  const std::filesystem::path path = get<const ORTCHAR_T*>(ort().Graph_GetModelPath, graph);
  std::array<char, 8> start{};
  return !std::ifstream(path, std::ios::binary).read(start.data(), start.size()) ||
         std::string_view(&start[4], 4) == "ORTM";
}

SharedWeights::SharedWeights(const OrtSessionOptions* options)
    : tensor_(scalar_at(&value_)),
      copy_(get<OrtSessionOptions*>(ort().CloneSessionOptions, options),
            ort().ReleaseSessionOptions) {}

// No call lists them. But a name cannot be added twice, which a copy of the options shows.
bool SharedWeights::contains(const std::string& name) {
  const auto [known, is_new] = known_.try_emplace(name);
  if (is_new) {
    const Owned<OrtStatus> refusal(ort().AddInitializer(copy_.get(), name.c_str(), tensor_.get()),
                                   ort().ReleaseStatus);
    known->second = refusal != nullptr;
  }
  return known->second;
}

void capture_query::expect(uint64_t session) noexcept { ended = {session}; }

void capture_query::note_asked_if_enabled(uint64_t session) noexcept {
  ended.queried = ended.session == session;
}

bool capture_query::answer(uint64_t session) noexcept {
  const EndedRun last = std::exchange(ended, {});
  return last.queried && last.session == session;
}

}  // namespace reprise
