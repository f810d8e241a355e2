#include "base/files.h"

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "base/error.h"
#include "base/paths.h"
#include "base/platform.h"

namespace reprise {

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

void replace_file(const std::filesystem::path& path, std::string_view contents) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path draft = fs::path(path).concat(cat('.', std::random_device()()));
  std::ofstream file(draft, std::ios::binary);
  file << contents;
  file.close();
  if (file.good()) fs::rename(draft, path, ignored);
  fs::remove(draft, ignored);
}

}  // namespace reprise
