#include "runtime/frame_capture.h"

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/platform.h"
#include "device/renderdoc.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

/// One for the process, since RenderDoc makes one capture at a time.
struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  uint64_t session = Turn::kNoSession;  ///< whose run is being captured
  std::thread::id thread;               ///< of that run
  int turns = 0;                        ///< of other work

  void wait_until_open(std::unique_lock<std::mutex>& lock) {
    changed.wait(lock, [&] { return session == Turn::kNoSession; });
  }

  bool is_closed_here_by(uint64_t asker) {
    const std::lock_guard lock(mutex);
    return session == asker && thread == std::this_thread::get_id();
  }

  void open_if_closed_by(uint64_t asker) {
    const std::lock_guard lock(mutex);
    if (session != asker) return;
    session = Turn::kNoSession;
    thread = {};
    changed.notify_all();
  }
};

/// Never destroyed: sessions may outlive this library's static objects.
Gate& gate() {
  static Gate& instance = *new Gate;
  return instance;
}

/// Makes the folder, and shows that files can be written in it.
std::string prepare_folder(const std::string& name) {
  std::error_code error;
  const fs::path folder = fs::absolute(path_of(name), error);
  if (!error) fs::create_directories(folder, error);
  require(!error, "captureFrames cannot make the folder '", name, "': ", error.message());
  const fs::path trial = folder / cat(".reprise-", process_id());
  append_to_file(text_of(trial), "");
  fs::remove(trial, error);
  return text_of(folder);
}

/// The captures of an earlier process are kept.
fs::path unused_file(const fs::path& folder, const std::string& stem) {
  fs::path file = folder / cat(stem, ".rdc");
  std::error_code error;
  for (int copy = 2; fs::exists(file, error); ++copy) file = folder / cat(stem, '-', copy, ".rdc");
  return file;
}

}  // namespace

Debugging FrameOptions::needs() const {
  if (!folder.empty()) return Debugging::renderdoc;
  return present ? Debugging::labels : Debugging::none;
}

FrameCapture::FrameCapture(uint64_t session, std::shared_ptr<Device> device, FrameOptions options,
                           const std::function<void(const std::string&)>& warn)
    : session_(session), device_(std::move(device)), options_(std::move(options)) {
  if (kIsWeb) return;
  if (!options_.folder.empty()) {
    require(device_->debugging() == Debugging::renderdoc,
            "it is too late for captureFrames: RenderDoc must load before the device opens, and an "
            "earlier session or tensor has opened it. Make this session first, or start the "
            "process with REPRISE_DEBUGGER=renderdoc");
    options_.folder = prepare_folder(options_.folder);
  }
  if (!options_.present) return;
  const Turn turn;
  try {
    presenter_ = device_->make_presenter();
  } catch (const Error& error) {
    fail(error.fault(), "enablePIXCapture needs a window, but ", error.what());
  }
  if (device_->debugging() == Debugging::none) {
    warn(
        "The frames will have no labels, because an earlier session or tensor has opened the "
        "device. Make this session first, or start the process with REPRISE_DEBUGGER=labels.");
  }
}

FrameCapture::~FrameCapture() {
  if (!options_.folder.empty()) gate().open_if_closed_by(session_);
}

void FrameCapture::begin_run() {
  if (options_.folder.empty()) return;
  // ONNX Runtime does not end a run that threw.
  if (gate().is_closed_here_by(session_)) save_capture();
  {
    Gate& shared = gate();
    std::unique_lock lock(shared.mutex);
    // A custom operator of a captured run has started this one, which is part of that capture.
    if (shared.thread == std::this_thread::get_id()) return;
    // Later runs wait here too, so while the gate is closed the session has only one.
    shared.wait_until_open(lock);
    if (captured_ == options_.count) return;
    ++captured_;
    shared.session = session_;
    shared.thread = std::this_thread::get_id();
    shared.changed.wait(lock, [&] { return shared.turns == 0; });
  }
  try {
    // Other sessions' pending writes would go with this run's first submit.
    device_->finish();
    renderdoc::begin_capture(device_->debugger_key());
  } catch (...) {
    gate().open_if_closed_by(session_);
    throw;
  }
}

void FrameCapture::save_capture() {
  try {
    const std::string stem = cat("session", session_, "-run", captured_);
    renderdoc::end_capture(device_->debugger_key(), unused_file(path_of(options_.folder), stem));
  } catch (...) {
    gate().open_if_closed_by(session_);
    throw;
  }
  gate().open_if_closed_by(session_);
}

void FrameCapture::end_run() {
  if (!options_.folder.empty() && gate().is_closed_here_by(session_)) save_capture();
  if (!presenter_) return;
  const Turn turn;
  presenter_->present();
}

Turn::Turn(uint64_t session) {
  if (!renderdoc::is_found()) return;
  Gate& shared = gate();
  std::unique_lock lock(shared.mutex);
  // With parallel execution, a run's nodes are on other threads.
  if (shared.thread == std::this_thread::get_id()) return;
  if (session != kNoSession && session == shared.session) return;
  shared.wait_until_open(lock);
  ++shared.turns;
  counted_ = true;
}

Turn::~Turn() {
  if (!counted_) return;
  const std::lock_guard lock(gate().mutex);
  if (--gate().turns == 0) gate().changed.notify_all();
}

}  // namespace reprise
