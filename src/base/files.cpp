#include "base/files.h"

#include <cerrno>
#include <fstream>
#include <random>
#include <system_error>

#include "base/error.h"
#include "base/paths.h"
#include "base/platform.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_write(const fs::path& path, const std::error_code& reason) {
  fail(Fault::invalid, "cannot write to '", text_of(path), "': ", reason.message());
}

}  // namespace

void append_to_file(const std::string& path, std::string_view text) {
  std::optional<int> error;
  without_sigpipe([&, name = path_of(path)] {
    std::ofstream file;
    file.rdbuf()->pubsetbuf(nullptr, 0);
    file.open(name, std::ios::app | std::ios::binary);
    if (!(file << text << std::flush)) error = errno;
  });
  if (error) fail_to_write(path_of(path), {*error, std::generic_category()});
}

std::string read_file(const fs::path& path, uintmax_t most) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error || size > most) return {};
  std::string text(size, '\0');
  return std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)) ? text : "";
}

void read_file(const fs::path& path, int64_t offset, std::span<std::byte> bytes) {
  std::ifstream file(path, std::ios::binary);
  file.seekg(offset).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  require(file.good(), "cannot read ", bytes.size(), " bytes at ", offset, " of '", text_of(path),
          "'");
}

DraftFile::DraftFile(fs::path path)
    : path_(std::move(path)),
      draft_(fs::path(path_).concat(cat('.', std::random_device()()))),
      file_(draft_, std::ios::binary) {
  check();
}

DraftFile::~DraftFile() {
  file_.close();
  std::error_code ignored;
  fs::remove(draft_, ignored);
}

void DraftFile::check() const {
  if (const int reason = errno; !file_.good())
    fail_to_write(path_, {reason, std::generic_category()});
}

void DraftFile::write(std::span<const std::byte> bytes) {
  file_.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  check();
}

void DraftFile::commit() {
  file_.close();
  check();
  std::error_code error;
  fs::rename(draft_, path_, error);
  if (error) fail_to_write(path_, error);
}

void replace_file(const fs::path& path, std::string_view contents) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  try {
    DraftFile file(path);
    file.write(std::as_bytes(std::span(contents)));
    file.commit();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nothing has changed
  }
}

}  // namespace reprise
