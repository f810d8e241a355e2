// Makes a session's runs into frames for a GPU debugger.
#pragma once

#include <functional>
#include <string>

#include "device/device.h"
#include "device/exit.h"

namespace reprise {

struct FrameOptions {
  bool present = false;
  std::string folder;  ///< for RenderDoc's captures; empty if none is wanted
  int64_t count = 1;   ///< of the runs that are captured

  /// What the device must be opened with.
  Debugging needs() const;
};

class FrameCapture {
 public:
  /// Fails if there is no display to present to, or if `device` was opened without RenderDoc.
  FrameCapture(uint64_t session, std::shared_ptr<Device> device, FrameOptions options,
               const std::function<void(const std::string&)>& warn);
  FrameCapture(const FrameCapture&) = delete;
  FrameCapture& operator=(const FrameCapture&) = delete;
  ~FrameCapture();

  // On the thread of the run.
  void begin_run();
  void end_run();

 private:
  void save_capture();

  uint64_t session_;
  std::shared_ptr<Device> device_;
  FrameOptions options_;
  std::unique_ptr<Presenter> presenter_;
  int64_t captured_ = 0;
};

/// Held around all work that may reach a device. It waits while a run is being captured, unless the
/// work is that run's. Its holder has no other lock yet, so the captured run never waits for it.
class Turn {
 public:
  static constexpr uint64_t kNoSession = 0;

  explicit Turn(uint64_t session = kNoSession);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

 private:
  DriverUse use_;
  bool counted_ = false;
};

}  // namespace reprise
