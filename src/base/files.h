// Files that other processes read and write too.
#pragma once

#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

namespace reprise {

/// Appends to the file with this UTF-8 name, in one write so that another process's text cannot
/// come between. Fails with the reason if it cannot.
void append_to_file(const std::string& path, std::string_view text);

/// Empty if the file cannot be read, or has more than `most` bytes.
std::string read_file(const std::filesystem::path& path, uintmax_t most);
/// Fills `bytes` from `offset` on. Fails if it cannot.
void read_file(const std::filesystem::path& path, int64_t offset, std::span<std::byte> bytes);

/// A file that takes the place of `path` only once it is whole. Until then its name is that of
/// `path`, a dot and a number.
class DraftFile {
 public:
  explicit DraftFile(std::filesystem::path path);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  // These two fail with the reason.
  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  void check() const;

  std::filesystem::path path_;
  std::filesystem::path draft_;
  std::ofstream file_;
};

/// Makes the folder, and renames a whole new file into place. If it cannot, nothing changes.
void replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace reprise
