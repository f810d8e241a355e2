// The only code that differs between operating systems.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace reprise {

/// The one for the system that this is built for.
template <class T>
constexpr T by_system([[maybe_unused]] T on_linux, [[maybe_unused]] T on_windows,
                      [[maybe_unused]] T on_macos) {
#ifdef _WIN32
  return on_windows;
#elif defined(__APPLE__)
  return on_macos;
#else
  return on_linux;
#endif
}
constexpr bool kIsWindows = by_system(false, true, false);
/// WebAssembly, which has no file, thread or library. Code that this rules out is not linked.
#ifdef __wasm__
constexpr bool kIsWeb = true;
#else
constexpr bool kIsWeb = false;
#endif

/// Keeps Reprise's library loaded for good, since drivers, exit handlers and tensors call into it
/// after the host has let go of it. Returns its file.
std::filesystem::path pin_this_library();

/// A shared library that stays loaded for the life of the process: drivers leave threads behind.
class SharedLibrary {
 public:
  /// Loads lib`stem`.so, or its equivalent, from the folder that holds Reprise itself.
  static SharedLibrary beside_this_one(std::string_view stem);
  /// From wherever the system keeps its libraries.
  static std::optional<SharedLibrary> from_system(const char* file);
  /// Loads nothing.
  static std::optional<SharedLibrary> if_loaded(const char* file);

  /// Fails if the library has no such symbol.
  void* symbol(const char* name) const;

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}
  void* handle_;
};

/// Whether lib`stem`.so, or its equivalent, is loaded from any folder. Cheap enough for each run.
bool is_library_loaded(std::string_view stem);

/// Sets an environment variable for as long as it lives.
class TemporaryVariable {
 public:
  TemporaryVariable(const char* name, const char* value);
  TemporaryVariable(const TemporaryVariable&) = delete;
  TemporaryVariable& operator=(const TemporaryVariable&) = delete;
  ~TemporaryVariable();

 private:
  const char* name_;
  std::string earlier_;
};

/// Calls `write`, in which a pipe without a reader gives an error, and not a signal that ends the
/// process.
void without_sigpipe(const std::function<void()>& write);

int64_t process_id();

/// Calls `function` when the host exits, while other threads still run. The latest comes first.
void at_process_exit(void (*function)());
/// Whether this thread's objects are destroyed only at exit, and before any exit handler: true of
/// the main thread. On Windows they come too late, but `at_process_exit` precedes every DLL's.
bool thread_locals_precede_exit();

/// Hands freed memory back to the system, where the allocator would otherwise keep it.
void return_free_memory();

/// In UTF-8, and empty if it is not set.
std::string environment_variable(const char* name);

/// REPRISE_CACHE_DIR, or else a folder in the user's cache. Empty if there is none.
std::string cache_folder();
/// A folder among the user's settings. Empty if there is none.
std::string settings_folder();

}  // namespace reprise
