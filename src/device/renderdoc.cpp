#include "device/renderdoc.h"

#include <array>
#include <atomic>

#include "base/error.h"
#include "base/paths.h"
#include "base/platform.h"

namespace reprise::renderdoc {
namespace {

#ifdef _WIN32
constexpr const char* kLibrary = "renderdoc.dll";
#else
constexpr const char* kLibrary = "librenderdoc.so";
#endif

/// The start of RenderDoc's table of functions, which later versions only add to.
struct Api {
  static constexpr int kVersion = 10100;

  std::array<void*, 11> unused;
  void (*set_path_template)(const char* path);
  const char* (*path_template)();
  uint32_t (*capture_count)();
  uint32_t (*capture)(uint32_t index, char* path, uint32_t* length, uint64_t* time);
  std::array<void*, 4> unused_too;
  void (*start)(void* device, void* window);
  uint32_t (*is_capturing)();
  uint32_t (*end)(void* device, void* window);
};

std::atomic<const Api*> found;
std::atomic<int> loads;

}  // namespace

bool is_found() { return found != nullptr; }

bool started_the_program() { return find() && loads == 0; }

bool find() {
  if (const std::optional<SharedLibrary> library = SharedLibrary::if_loaded(kLibrary)) {
    const auto get = reinterpret_cast<int (*)(int, void**)>(library->symbol("RENDERDOC_GetAPI"));
    if (void* api = nullptr; get(Api::kVersion, &api) == 1) found = static_cast<const Api*>(api);
  }
  return is_found();
}

void load_with(const std::function<void()>& make_instances) {
  {
    // Vulkan's loader knows where RenderDoc is. Child processes must not inherit the request.
    const TemporaryVariable request("ENABLE_VULKAN_RENDERDOC_CAPTURE", "1");
    make_instances();
  }
  if (!find()) {
    fail(Fault::device,
         "RenderDoc was not found. Install it with its Vulkan layer (on Debian, renderdoccmd); a "
         "downloaded copy needs `renderdoccmd vulkanlayer --register`");
  }
  ++loads;
}

void begin_capture(void* device) {
  // wgpu-native does not give out the handle by which RenderDoc tells instances apart.
  support_only(device != nullptr || loads <= 1,
               "captureFrames needs a process that has opened only one device under RenderDoc");
  const Api& api = *found;
  if (api.is_capturing() != 0) fail(Fault::device, "RenderDoc is busy with another capture");
  api.start(device, nullptr);
  if (api.is_capturing() == 0)
    fail(Fault::device, "RenderDoc could not start a capture: its Vulkan layer is not active");
}

void end_capture(void* device, const std::filesystem::path& file) {
  const Api& api = *found;
  const std::string earlier = api.path_template();
  const uint32_t index = api.capture_count();
  // RenderDoc adds an ending of its own.
  const std::string start = cat(text_of(file), '.', process_id());
  api.set_path_template(start.c_str());
  api.end(device, nullptr);
  api.set_path_template(earlier.c_str());

  uint32_t length = 0;
  std::error_code error = std::make_error_code(std::errc::io_error);
  if (api.capture(index, nullptr, &length, nullptr) == 1) {
    std::string written(length + 1, '\0');
    api.capture(index, written.data(), &length, nullptr);
    written.resize(written.find('\0'));
    std::filesystem::rename(path_of(written), file, error);
  }
  if (error) fail(Fault::device, "RenderDoc did not write ", text_of(file), ": ", error.message());
}

}  // namespace reprise::renderdoc
