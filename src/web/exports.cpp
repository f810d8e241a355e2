// What the TypeScript in web/src calls. Objects cross as pointers, and what is rare as JSON.
#include <cstdlib>

#include "base/counters.h"
#include "base/json.h"
#include "web/imports.h"
#include "web/session.h"

#ifdef __wasm__
#include <malloc.h>
#define REPRISE_EXPORT(name) __attribute__((export_name(#name))) name
#else
#define REPRISE_EXPORT(name) name
#endif

namespace reprise::browser {
namespace {

/// The text stays valid until the next call.
const char* reply(const std::function<Json()>& work) {
  static std::string text;
  try {
    text = json_text(work());
  } catch (const std::exception&) {
    text = json_text({{"error", current_failure()}});
  }
  return text.c_str();
}

/// In use. The memory itself never shrinks.
size_t heap_bytes() {
#ifdef __wasm__
  return mallinfo().uordblks;
#else
  return 0;
#endif
}

Capabilities capabilities_in(const Json& given) {
  const Json& most = given.at("limits");
  const auto at_most = [&](const char* name, int64_t bound) {
    return std::min(most.at(name).get<int64_t>(), bound);
  };
  const auto count = [&](const char* name, int bound) {
    return static_cast<int>(at_most(name, bound));
  };
  Limits limits;
  limits.buffer_bytes = at_most("maxBufferSize", int64_t{1} << 40);
  limits.binding_bytes = at_most("maxStorageBufferBindingSize", INT32_MAX) / 256 * 256;
  limits.storage_bindings = count("maxStorageBuffersPerShaderStage", 24);
  limits.workgroup_bytes = count("maxComputeWorkgroupStorageSize", INT32_MAX);
  limits.workgroup_threads =
      count("maxComputeInvocationsPerWorkgroup", count("maxComputeWorkgroupSizeX", INT32_MAX));
  limits.f16 = given.at("f16");
  limits.timestamps = given.at("timestamps");
  limits.subgroup = given.at("subgroup");
  return {given.at("name"), given.at("kind"), limits, given.at("vendor")};
}

onnx::FilePtr file_in(const Json& given) {
  const auto bytes = std::make_shared<Handle>(given.at("bytes").get<int>());
  return std::make_shared<onnx::File>(onnx::File{
      given.at("size"), [bytes](int64_t offset, std::span<std::byte> to) {
        checked(js::read_bytes(bytes->get(), static_cast<double>(offset), to.data(), to.size()));
      }});
}

std::unique_ptr<WebSession> load(const Gpu& gpu, const Json& given) {
  const onnx::FilePtr model = file_in(given.at("model"));
  std::vector<std::pair<std::string, onnx::FilePtr>> external;
  for (const Json& file : given.at("external"))
    external.emplace_back(file.at("path"), file_in(file));
  const auto find = [&](const std::string& location) {
    const auto plain = [](std::string_view path) {
      return path.substr(path.starts_with("./") ? 2 : 0);
    };
    for (const auto& [path, file] : external) {
      if (plain(path) == plain(location)) return file;
    }
    fail(Fault::invalid, "its weights are in the file '", location,
         "'. Pass that in the option externalData");
  };
  return std::make_unique<WebSession>(gpu, parse_options(given.at("options")),
                                      onnx::read_model(model, find, given.at("sizes")));
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage,cppcoreguidelines-no-malloc)
void* REPRISE_EXPORT(allocate)(size_t size) { return std::malloc(size); }
void REPRISE_EXPORT(deallocate)(void* data) { std::free(data); }
void REPRISE_EXPORT(settle_signal)(int signal) { settle(signal); }

Gpu* REPRISE_EXPORT(open_gpu)(int handle, const char* description) {
  return new Gpu(handle, capabilities_in(Json::parse(description)));
}

/// Its sessions stay, and fail.
void REPRISE_EXPORT(lose_gpu)(Gpu* gpu, const char* reason) {
  gpu->device->health().lose(reason);
  delete gpu;
}

const char* REPRISE_EXPORT(create_session)(const Gpu* gpu, const char* request) {
  return reply([&] {
    std::unique_ptr<WebSession> session = load(*gpu, Json::parse(request));
    Json answer = Json::parse(session->description());
    answer["session"] = reinterpret_cast<uintptr_t>(session.release());
    return answer;
  });
}

void REPRISE_EXPORT(start_run)(WebSession* session, int run, const double* words, size_t count,
                               bool profiled) {
  session->start(run, {words, count}, profiled);
}

void REPRISE_EXPORT(release_session)(WebSession* session) { delete session; }
void REPRISE_EXPORT(release_tensor)(DeviceTensor* tensor) { delete tensor; }

const char* REPRISE_EXPORT(read_counters)() {
  return reply([]() -> Json {
    const Counters& all = counters();
    return {{"shaderCompilations", all.shader_compilations.load()},
            {"programsCompiled", all.programs_compiled.load()},
            {"captures", all.captures.load()},
            {"replays", all.replays.load()},
            {"dispatches", all.dispatches.load()},
            {"submits", all.submits.load()},
            {"buffersCreated", all.buffers_created.load()},
            {"deviceBytes", all.device_bytes.load()},
            {"heapBytes", heap_bytes()}};
  });
}
// NOLINTEND(misc-use-internal-linkage,cppcoreguidelines-no-malloc)

}  // namespace reprise::browser
