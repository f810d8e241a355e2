#include "base/hidden_window.h"

#include "base/error.h"

#ifdef _WIN32
#include <windows.h>

#include <future>
#include <thread>
#else
#include <cstdlib>

#include "base/platform.h"
#endif

namespace reprise {

#ifdef _WIN32

/// Only the thread that made a window may destroy it, and presenting can wait for that thread to
/// answer a message. So the window has a thread of its own.
struct HiddenWindow::Native {
  HINSTANCE instance = GetModuleHandleW(nullptr);
  HWND window = nullptr;
  std::thread thread;

  void serve(std::promise<DWORD> created) {
    window = CreateWindowExW(WS_EX_TOOLWINDOW | WS_EX_NOACTIVATE, L"STATIC", L"Reprise", WS_POPUP,
                             0, 0, kSide, kSide, nullptr, nullptr, instance, nullptr);
    created.set_value(GetLastError());
    if (window == nullptr) return;
    MSG message{};
    while (GetMessageW(&message, nullptr, 0, 0) > 0 && message.message != WM_APP)
      DispatchMessageW(&message);
    DestroyWindow(window);
  }
};

HiddenWindow::HiddenWindow() : native_(std::make_unique<Native>()) {
  std::promise<DWORD> created;
  std::future<DWORD> answer = created.get_future();
  native_->thread = std::thread(&Native::serve, native_.get(), std::move(created));
  const DWORD error = answer.get();
  if (native_->window != nullptr) return;
  native_->thread.join();
  fail(Fault::device, "cannot make a window (Windows error ", error,
       "): run in a desktop session, or use captureFrames, which needs none");
}

HiddenWindow::~HiddenWindow() {
  if (PostMessageW(native_->window, WM_APP, 0, 0)) {
    native_->thread.join();
  } else {
    native_->thread.detach();  // The process is ending, and its other threads are gone.
  }
}

void* HiddenWindow::owner() const { return native_->instance; }
uintptr_t HiddenWindow::handle() const { return reinterpret_cast<uintptr_t>(native_->window); }
bool HiddenWindow::is_alive() const { return IsWindow(native_->window); }

#else

/// XCB, because Xlib ends the process when the display goes. It is loaded here, so that neither
/// building Reprise nor running it needs X.
struct HiddenWindow::Native {
  struct Cookie {
    unsigned sequence;
  };
  struct Screens {
    const uint32_t* root;  ///< the first member of the first screen
    int remaining;
    int index;
  };

  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(xcb.symbol(name))(arguments...);
  }

  SharedLibrary xcb;
  void* connection = nullptr;
  uint32_t window = 0;
};

HiddenWindow::HiddenWindow() {
#ifdef __APPLE__
  fail(Fault::unsupported, "Reprise cannot make a window on macOS");
#endif
  constexpr const char* kAdvice =
      ". Install Xvfb and XCB (on Debian, xvfb and libxcb1) and start the program with xvfb-run, "
      "or use captureFrames, which needs no display";
  const std::string display = environment_variable("DISPLAY");
  if (display.empty()) fail(Fault::device, "there is no display: DISPLAY is not set", kAdvice);
  const std::optional<SharedLibrary> library = SharedLibrary::from_system("libxcb.so.1");
  if (!library) fail(Fault::device, "libxcb.so.1 was not found", kAdvice);
  native_ = std::make_unique<Native>(Native{*library});
  Native& x = *native_;
  x.connection = x.call<void*>("xcb_connect", display.c_str(), static_cast<int*>(nullptr));
  if (x.call<int>("xcb_connection_has_error", x.connection) == 0) {
    constexpr uint16_t kLikeParent = 0;
    const auto* setup = x.call<const void*>("xcb_get_setup", x.connection);
    const uint32_t root = *x.call<Native::Screens>("xcb_setup_roots_iterator", setup).root;
    x.window = x.call<uint32_t>("xcb_generate_id", x.connection);
    x.call<Native::Cookie>("xcb_create_window", x.connection, uint8_t{kLikeParent}, x.window, root,
                           int16_t{0}, int16_t{0}, uint16_t{kSide}, uint16_t{kSide}, uint16_t{0},
                           kLikeParent, uint32_t{kLikeParent}, uint32_t{0},
                           static_cast<const void*>(nullptr));
    if (is_alive()) return;
  }
  x.call<void>("xcb_disconnect", x.connection);
  fail(Fault::device, "the display '", display, "' cannot be opened", kAdvice);
}

// The server destroys the windows of a connection that closes.
HiddenWindow::~HiddenWindow() { native_->call<void>("xcb_disconnect", native_->connection); }

void* HiddenWindow::owner() const { return native_->connection; }
uintptr_t HiddenWindow::handle() const { return native_->window; }

bool HiddenWindow::is_alive() const {
  const Native& x = *native_;
  const auto asked = x.call<Native::Cookie>("xcb_get_geometry", x.connection, x.window);
  const std::unique_ptr<void, void (*)(void*)> reply(
      x.call<void*>("xcb_get_geometry_reply", x.connection, asked, static_cast<void**>(nullptr)),
      std::free);
  return reply != nullptr;
}

#endif

}  // namespace reprise
