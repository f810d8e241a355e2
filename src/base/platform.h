// The only code that differs between operating systems.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace reprise {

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
/// Whether this thread ends only with the process. False where that is not known.
bool is_main_thread();

/// Hands freed memory back to the system, where the allocator would otherwise keep it.
void return_free_memory();

/// Windows ends a process's other threads before it runs a library's exit handlers.
#ifdef _WIN32
constexpr bool kThreadsRunAtExit = false;
#else
constexpr bool kThreadsRunAtExit = true;
#endif

/// Empty if it is not set.
std::string environment_variable(const char* name);

/// REPRISE_CACHE_DIR, or else a folder in the user's cache. Empty if there is none.
std::string cache_folder();

/// Appends to the file with this UTF-8 name, in one write so that another process's text cannot
/// come between. Fails with the reason if it cannot.
void append_to_file(const std::string& path, std::string_view text);

}  // namespace reprise
