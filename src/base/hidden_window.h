// A window that is never shown, for a debugger to see frames on.
#pragma once

#include <cstdint>
#include <memory>

namespace reprise {

/// Any thread may use it, and any may destroy it.
class HiddenWindow {
 public:
  static constexpr int kSide = 64;

  /// Fails, saying what to install, if there is no display.
  HiddenWindow();
  HiddenWindow(const HiddenWindow&) = delete;
  HiddenWindow& operator=(const HiddenWindow&) = delete;
  ~HiddenWindow();

  /// An XCB connection and a window's id; on Windows, an HINSTANCE and an HWND.
  void* owner() const;
  uintptr_t handle() const;
  /// False once the display has gone.
  bool is_alive() const;

 private:
  struct Native;
  std::unique_ptr<Native> native_;
};

}  // namespace reprise
