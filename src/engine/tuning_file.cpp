// Each line stands alone and the file only grows. So writers need no lock, and nothing that an
// older version cannot read is ever lost.
#include "engine/tuning_file.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/files.h"
#include "base/parse.h"
#include "base/paths.h"
#include "base/platform.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "reprise-tuning ";
constexpr int64_t kVersion = 1;
constexpr std::streamsize kLargestFile = 16 << 20;

std::string identity(const Adapter& adapter) {
  return json_string(join(
      std::array{adapter.backend, adapter.api, adapter.capabilities.name, adapter.driver}, "; "));
}

/// Empty if there is no folder for it.
fs::path file_of(const Adapter& adapter) {
  const std::string folder = cache_folder();
  if (folder.empty()) return {};
  return path_of(folder) / cat("tuning-", stable_hash(identity(adapter)), ".txt");
}

std::string_view take_line(std::string_view& rest) {
  const std::string_view line = take_until(rest, '\n');
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

/// Zero unless `text` is a whole number that a kernel can count to.
int64_t count_of(std::string_view text) {
  return std::max(parse_integer<int32_t>(text).value_or(0), 0);
}

std::optional<Winner> take_winner(std::string_view& rest) {
  constexpr std::array kTypes{DType::f32, DType::f16, DType::bf16, DType::u32, DType::i32};
  const std::string_view name = take_until(rest, ' ');
  const auto type =
      std::ranges::find(kTypes, name, [](DType t) { return std::string(to_string(t)); });
  std::string_view sizes = take_until(rest, ' ');
  const ProductSize size{count_of(take_until(sizes, 'x')), count_of(take_until(sizes, 'x')),
                         count_of(take_until(sizes, 'x')), count_of(sizes)};
  const std::optional<Tile> tile = parse_tile(take_until(rest, ' '));
  const bool fits = std::min({size.batch, size.rows, size.columns, size.depth}) > 0 &&
                    size.batch * size.rows <= kMaxElements / size.columns;
  if (type == kTypes.end() || !fits || !tile) return std::nullopt;
  return Winner{*type, size, *tile};
}

/// Adds the line's winner, or says why it has none.
const char* read_line(std::string_view line, const std::string& adapter,
                      std::vector<Winner>& winners) {
  if (!line.starts_with(kMagic)) return "are damaged";
  line.remove_prefix(kMagic.size());
  const int64_t version = count_of(take_until(line, ' '));
  if (version > kVersion) return "come from a newer version of Reprise";
  const std::optional<Winner> winner = take_winner(line);
  if (version != kVersion || !winner || line.size() < 2 || !line.ends_with('"'))
    return "are damaged";
  if (line != adapter) return "are for another adapter or driver";
  winners.push_back(*winner);
  return nullptr;
}

}  // namespace

std::vector<Winner> read_winners(const Adapter& adapter,
                                 const std::function<void(const std::string&)>& warn) {
  const fs::path path = file_of(adapter);
  std::error_code error;
  if (path.empty() || !fs::exists(path, error)) return {};
  const uintmax_t size = fs::file_size(path, error);
  std::string text(error || size > kLargestFile ? 0 : size, '\0');
  if (error || size > kLargestFile ||
      !std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text))) {
    warn(cat("The tuning file ", text_of(path),
             " is ignored: it cannot be read, or is larger than ", kLargestFile, " bytes."));
    return {};
  }
  const std::string own = identity(adapter);
  std::vector<Winner> winners;
  std::set<std::string> reasons;
  size_t ignored = 0;
  std::string_view rest = text;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  while (!rest.empty()) {
    const std::string_view line = take_line(rest);
    const char* reason = line.empty() ? nullptr : read_line(line, own, winners);
    if (reason == nullptr) continue;
    reasons.insert(reason);
    ++ignored;
  }
  if (ignored > 0) {
    warn(cat("Ignoring ", ignored, " of the ", ignored + winners.size(),
             " lines of the tuning file ", text_of(path), ": they ", join(reasons, ", or "),
             ". Delete it and run `reprise tune` to start anew."));
  }
  std::ranges::reverse(winners);
  return winners;
}

std::string add_winners(const Adapter& adapter, std::string_view lines) {
  // The first newline ends a line that a dying writer may have left open.
  std::string text = "\n";
  while (!lines.empty()) {
    const std::string_view line = take_line(lines);
    std::string_view rest = line;
    require(take_winner(rest) && rest.empty(), "'", line, "' is not a type, four sizes and a tile");
    text += cat(kMagic, kVersion, ' ', line, ' ', identity(adapter), '\n');
  }
  const fs::path path = file_of(adapter);
  require(!path.empty(), "this user has no cache folder: set REPRISE_CACHE_DIR");
  std::error_code ignored;  // Writing says what is wrong.
  fs::create_directories(path.parent_path(), ignored);
  append_to_file(text_of(path), text);
  return text_of(path);
}

}  // namespace reprise
