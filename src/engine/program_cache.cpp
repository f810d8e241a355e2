#include "engine/program_cache.h"

#include <algorithm>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/parse.h"
#include "base/paths.h"
#include "base/platform.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr const char* kSizeVariable = "REPRISE_PROGRAM_CACHE_MIB";
constexpr uint32_t kDefaultMebibytes = 512;
/// Each file counts as at least this much, which bounds their number.
constexpr uintmax_t kLeastCharge = 64 << 10;
constexpr size_t kKeyDigits = 64;

std::string first_line(const std::string& key, std::span<const std::byte> data) {
  return cat("reprise-programs ", kVersion, ' ', key, ' ', data.size(), ' ', checksum_of(data),
             '\n');
}

/// An entry, or the draft of one, which a process that was killed leaves behind.
bool is_ours(const fs::path& file) {
  const std::string name = text_of(file.filename());
  return name.find_first_not_of("0123456789abcdef") == kKeyDigits &&
         std::string_view(name).substr(kKeyDigits).starts_with(".bin");
}

}  // namespace

std::optional<ProgramCache> ProgramCache::from_environment() {
  const std::string given = environment_variable(kSizeVariable);
  const auto mebibytes = given.empty() ? kDefaultMebibytes : parse_integer<uint32_t>(given);
  require(mebibytes.has_value(), kSizeVariable, " cannot be '", given,
          "': the allowed values are whole numbers from 0 to ", UINT32_MAX);
  const std::string folder = cache_folder();
  if (folder.empty() || *mebibytes == 0) return std::nullopt;
  return ProgramCache(path_of(folder) / cat("programs-", kVersion), uintmax_t{*mebibytes} << 20);
}

void ProgramCache::read(const std::string& key, ProgramArchive& archive) const {
  const fs::path file = folder_ / cat(key, ".bin");
  const std::string text = read_file(file, limit_);
  const auto data = std::span(reinterpret_cast<const uint8_t*>(text.data()), text.size())
                        .subspan(text.find('\n') + 1);
  if (!text.starts_with(first_line(key, std::as_bytes(data)))) return;
  archive.merge(data);
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
}

void ProgramCache::write(const std::string& key, ProgramArchive& archive) const {
  read(key, archive);
  const Serialized data = archive.bytes();
  std::string text = first_line(key, std::as_bytes(std::span(data)));
  text.append(reinterpret_cast<const char*>(data.data()), data.size());
  if (text.size() > limit_ / 2) return;
  make_room(std::max<uintmax_t>(text.size(), kLeastCharge));
  replace_file(folder_ / cat(key, ".bin"), text);
}

/// Removes the files that were used longest ago. Listing them is slow, so each time a process makes
/// room for a sixteenth of the limit more than it needs, and then uses that up.
void ProgramCache::make_room(uintmax_t bytes) const {
  static std::mutex mutex;
  static auto& allowances = *new std::map<fs::path, uintmax_t>;
  const std::lock_guard lock(mutex);
  uintmax_t& allowance = allowances[folder_];
  if (bytes <= allowance) {
    allowance -= bytes;
    return;
  }
  allowance = limit_ / 16;
  std::multimap<fs::file_time_type, std::pair<fs::path, uintmax_t>, std::greater<>> latest_first;
  std::error_code error;
  for (fs::directory_iterator at(folder_, error), end; !error && at != end; at.increment(error)) {
    if (!is_ours(at->path())) continue;
    std::error_code gone;
    const uintmax_t size = at->file_size(gone);
    if (!gone)
      latest_first.emplace(at->last_write_time(gone),
                           std::pair(at->path(), std::max(size, kLeastCharge)));
  }
  uintmax_t total = bytes + allowance;
  for (const auto& [time, file] : latest_first) {
    total += file.second;
    if (total > limit_) fs::remove(file.first, error);
  }
}

}  // namespace reprise
