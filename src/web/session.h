// One InferenceSession of the npm package. Its TypeScript has checked the callers' tensors.
#pragma once

#include "device/adapters.h"
#include "device/browser/device.h"
#include "engine/engine.h"
#include "onnx/reader/reader.h"

namespace reprise::browser {

/// One GPUDevice.
struct Gpu {
  Gpu(int handle, Capabilities capabilities);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  std::shared_ptr<BrowserDevice> device;
  Adapter adapter;
};

/// Where a tensor of a run is, or is wanted. web/src/tensors.ts has the same numbers.
enum class Place : uint8_t { nowhere, host, device, callers_buffer };

struct Argument {
  Place place = Place::nowhere;
  std::vector<int64_t> shape;
  std::shared_ptr<Handle> bytes;  ///< of an input on the host
  BufferPtr buffer;               ///< the caller's
};

class WebSession {
 public:
  WebSession(const Gpu& gpu, Options options, onnx::WholeModel whole);

  /// As JSON.
  const std::string& description() const { return description_; }
  /// `words` has for each input and then each output: its Place, a handle, the size of that buffer,
  /// its rank and its sizes. This calls `end_run`, now or on a later turn, and does not fail.
  void start(int run, std::span<const double> words, bool profiled);

 private:
  std::vector<Argument> arguments_in(std::span<const double> words) const;
  DeviceTensor in_buffer(DType type, const Argument& argument, std::vector<DeviceTensor>& seen);
  DeviceTensor input(DType type, const Argument& argument, std::vector<DeviceTensor>& seen);
  Task run(int number, std::span<const double> words, std::shared_ptr<Profile> profile);
  Task run_and_report(int number, std::span<const double> words, bool profiled);

  std::shared_ptr<BrowserDevice> device_;
  Engine engine_;
  Model model_;
  std::vector<DType> input_types_;
  std::string description_;
  std::optional<Task> task_;
};

/// A sentence for the exception that is being handled.
std::string current_failure();

}  // namespace reprise::browser
