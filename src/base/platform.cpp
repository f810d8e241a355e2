#include "base/platform.h"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <tuple>

#include "base/error.h"
#include "base/paths.h"

#ifdef _WIN32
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
  _putenv_s(name, value);
#else
  std::ignore = *value == '\0' ? unsetenv(name) : setenv(name, value, 1);
#endif
}

}  // namespace

#ifdef _WIN32

SharedLibrary SharedLibrary::beside_this_one(std::string_view stem) {
  HMODULE self = nullptr;
  // Pinned, because callbacks into this library outlive its registration.
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCWSTR>(&kInThisLibrary), &self);
  std::wstring own(32768, L'\0');
  own.resize(GetModuleFileNameW(self, own.data(), static_cast<DWORD>(own.size())));
  const auto path = std::filesystem::path(own).replace_filename(cat(stem, ".dll"));
  HMODULE handle = LoadLibraryW(path.c_str());
  if (handle == nullptr) {
    fail(Fault::device, "cannot load ", stem, ".dll (Windows error ", GetLastError(),
         "); it belongs beside Reprise's library");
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

#else

SharedLibrary SharedLibrary::beside_this_one(std::string_view stem) {
#ifdef __APPLE__
  const std::string file = cat("lib", stem, ".dylib");
#else
  const std::string file = cat("lib", stem, ".so");
#endif
  Dl_info self{};
  ensure(dladdr(&kInThisLibrary, &self) != 0, "cannot find this library's own path");
  const auto path = std::filesystem::path(self.dli_fname).replace_filename(file);
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail(Fault::device, "cannot load ", file,
         ", which belongs beside Reprise's library: ", dlerror());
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

#endif

bool is_main_thread() {
#ifdef __linux__
  return gettid() == getpid();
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

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string cache_folder() {
  const auto under = [](const char* variable, const char* rest) -> std::string {
#ifdef _WIN32
    // The narrow environment is not UTF-8.
    const std::string_view name = variable;
    const wchar_t* wide = _wgetenv(std::wstring(name.begin(), name.end()).c_str());
    const std::string folder = text_of(wide == nullptr ? L"" : wide);
#else
    const std::string folder = environment_variable(variable);
#endif
    return folder.empty() ? "" : folder + rest;
  };
  for (const std::string& folder : {under("REPRISE_CACHE_DIR", ""),
#ifdef _WIN32
                                    under("LOCALAPPDATA", "\\reprise\\Cache")
#elif defined(__APPLE__)
                                    under("HOME", "/Library/Caches/reprise")
#else
                                    under("XDG_CACHE_HOME", "/reprise"),
                                    under("HOME", "/.cache/reprise")
#endif
       }) {
    if (!folder.empty()) return folder;
  }
  return "";
}

void append_to_file(const std::string& path, std::string_view text) {
  std::optional<int> error;
  without_sigpipe([&, name = path_of(path)] {
    std::ofstream file;
    file.rdbuf()->pubsetbuf(nullptr, 0);
    file.open(name, std::ios::app | std::ios::binary);
    if (!(file << text << std::flush)) error = errno;
  });
  require(!error, "cannot write to '", path,
          "': ", std::generic_category().message(error.value_or(0)));
}

}  // namespace reprise
