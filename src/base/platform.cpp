#include "base/platform.h"

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <tuple>

#include "base/error.h"
#include "base/paths.h"

#ifdef _WIN32
#include <corecrt_startup.h>
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>
#endif
#ifdef __APPLE__
#include <mach-o/dyld.h>
#elif !defined(_WIN32)
#include <link.h>
#include <sys/syscall.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace reprise {
namespace {

const char kInThisLibrary = 0;

/// An empty value removes it.
void set_variable(const char* name, const char* value) {
#ifdef _WIN32
  _wputenv_s(path_of(name).c_str(), path_of(value).c_str());
#else
  std::ignore = *value == '\0' ? unsetenv(name) : setenv(name, value, 1);
#endif
}

}  // namespace

#ifdef _WIN32

std::filesystem::path pin_this_library() {
  HMODULE self = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&kInThisLibrary), &self);
  std::wstring own(32768, L'\0');
  own.resize(GetModuleFileNameW(self, own.data(), static_cast<DWORD>(own.size())));
  return own;
}

SharedLibrary SharedLibrary::beside_this_one(std::string_view stem) {
  const auto path = pin_this_library().replace_filename(cat(stem, ".dll"));
  HMODULE handle = LoadLibraryExW(path.c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (handle == nullptr) {
    const DWORD error = GetLastError();
    fail(Fault::device, "cannot load ", stem, ".dll (Windows error ", error,
         "), which belongs beside Reprise's library. Install Reprise again, and Microsoft's Visual "
         "C++ Redistributable");
  }
  return SharedLibrary(handle);
}

std::optional<SharedLibrary> SharedLibrary::from_system(const char* file) {
  HMODULE handle = LoadLibraryExA(file, nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32);
  return handle == nullptr ? std::nullopt : std::optional(SharedLibrary(handle));
}

std::optional<SharedLibrary> SharedLibrary::if_loaded(const char* file) {
  HMODULE handle = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN, file, &handle);
  return handle == nullptr ? std::nullopt : std::optional(SharedLibrary(handle));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
  if (address == nullptr) fail(Fault::device, "a library of the wrong version lacks ", name);
  return address;
}

bool is_library_loaded(std::string_view stem) {
  return GetModuleHandleA(cat(stem, ".dll").c_str()) != nullptr;
}

void without_sigpipe(const std::function<void()>& write) { write(); }

int64_t process_id() { return GetCurrentProcessId(); }

// A DLL's own atexit runs after Windows has ended every other thread, the drivers' too. This table
// is the process's, which `exit` runs before that.
void at_process_exit(void (*function)()) { _crt_atexit(function); }

// `getenv` has the bytes of a legacy code page, and misses what the host sets through Windows.
std::string environment_variable(const char* name) {
  const std::filesystem::path wide = path_of(name);
  std::wstring value(32768, L'\0');
  value.resize(
      GetEnvironmentVariableW(wide.c_str(), value.data(), static_cast<DWORD>(value.size())));
  return text_of(value);
}

#else

std::filesystem::path pin_this_library() {
  Dl_info self{};
  ensure(dladdr(&kInThisLibrary, &self) != 0, "cannot find this library's own path");
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  return self.dli_fname;
}

SharedLibrary SharedLibrary::beside_this_one(std::string_view stem) {
  const std::string file = cat("lib", stem, by_system(".so", "", ".dylib"));
  void* handle = dlopen(pin_this_library().replace_filename(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail(Fault::device, "cannot load ", file,
         ", which belongs beside Reprise's library. Install Reprise again: ", dlerror());
  }
  return SharedLibrary(handle);
}

std::optional<SharedLibrary> SharedLibrary::from_system(const char* file) {
  void* handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  return handle == nullptr ? std::nullopt : std::optional(SharedLibrary(handle));
}

std::optional<SharedLibrary> SharedLibrary::if_loaded(const char* file) {
  void* handle = dlopen(file, RTLD_NOW | RTLD_NOLOAD);
  return handle == nullptr ? std::nullopt : std::optional(SharedLibrary(handle));
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(Fault::device, "a library of the wrong version lacks ", name);
  return address;
}

// dlopen with RTLD_NOLOAD would search the disk whenever the answer is no.
bool is_library_loaded(std::string_view stem) {
#ifdef __APPLE__
  const std::string file = std::string("/lib").append(stem).append(".dylib");
  for (uint32_t i = 0; const char* path = _dyld_get_image_name(i); ++i) {
    if (std::string_view(path).ends_with(file)) return true;
  }
  return false;
#else
  std::string file = std::string("/lib").append(stem).append(".so");
  const auto matches = [](dl_phdr_info* library, size_t, void* end) -> int {
    return std::string_view(library->dlpi_name).ends_with(*static_cast<std::string*>(end)) ? 1 : 0;
  };
  return dl_iterate_phdr(matches, &file) != 0;
#endif
}

void without_sigpipe(const std::function<void()>& write) {
  sigset_t pipe;
  sigset_t earlier;
  sigemptyset(&pipe);
  sigaddset(&pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe, &earlier);
  const auto is_pending = [] {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE) == 1;
  };
  const bool is_hosts = is_pending();
  write();
  if (int taken = 0; !is_hosts && is_pending()) sigwait(&pipe, &taken);
  pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
}

int64_t process_id() {
  // Every use of a device asks, and in a sandbox a system call takes microseconds.
  static std::atomic<int64_t> id = [] {
    pthread_atfork(nullptr, nullptr, [] { id = getpid(); });
    return getpid();
  }();
  return id;
}

void at_process_exit(void (*function)()) { std::atexit(function); }

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

#endif

bool thread_locals_precede_exit() {
#ifdef __linux__
  return syscall(SYS_gettid) == getpid();
#elif defined(__APPLE__)
  return pthread_main_np() != 0;
#else
  return false;
#endif
}

TemporaryVariable::TemporaryVariable(const char* name, const char* value)
    : name_(name), earlier_(environment_variable(name)) {
  set_variable(name, value);
}

TemporaryVariable::~TemporaryVariable() { set_variable(name_, earlier_.c_str()); }

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

namespace {

/// The first of these variables that is set, followed by the text beside it.
std::string first_folder(std::initializer_list<std::pair<const char*, const char*>> places) {
  for (const auto& [variable, rest] : places) {
    if (const std::string folder = environment_variable(variable); !folder.empty())
      return folder + rest;
  }
  return "";
}

}  // namespace

std::string cache_folder() {
  return first_folder({{"REPRISE_CACHE_DIR", ""},
#ifdef _WIN32
                       {"LOCALAPPDATA", "\\reprise\\Cache"}
#elif defined(__APPLE__)
                       {"HOME", "/Library/Caches/reprise"}
#else
                       {"XDG_CACHE_HOME", "/reprise"},
                       {"HOME", "/.cache/reprise"}
#endif
  });
}

std::string settings_folder() {
  return first_folder({
#ifdef _WIN32
      {"APPDATA", "\\reprise"}
#elif defined(__APPLE__)
      {"HOME", "/Library/Application Support/reprise"}
#else
      {"XDG_CONFIG_HOME", "/reprise"}, {"HOME", "/.config/reprise"}
#endif
  });
}

}  // namespace reprise
