#include "engine/model_key.h"

#include <random>

#include "base/digest.h"
#include "base/error.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/platform.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr size_t kShortestKey = 32;
constexpr const char* kVariable = "REPRISE_MODEL_KEY";

fs::path key_file() {
  const std::string folder = settings_folder();
  return folder.empty() ? fs::path() : path_of(folder) / "model-key-1";
}

std::string existing_key() {
  std::string key = environment_variable(kVariable);
  require(key.empty() || key.size() >= kShortestKey, kVariable, " needs at least ", kShortestKey,
          " characters, so that nobody can guess it");
  if (key.empty()) key = read_file(key_file(), 1 << 10);
  return key.size() < kShortestKey ? "" : key;
}

void make_key(const fs::path& file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  fs::permissions(file.parent_path(), fs::perms::owner_all, error);
  std::random_device random;
  std::string noise;
  for (int word = 0; word < 16; ++word) noise += cat(random(), ' ');
  if (!error) replace_file(file, digest_of(noise));
}

}  // namespace

std::string make_seal(std::string_view text) {
  if (existing_key().empty() && !key_file().empty()) make_key(key_file());
  const std::string key = existing_key();
  return key.empty() ? "" : seal_of(key, text);
}

bool is_sealed(std::string_view text, std::string_view seal) {
  const std::string key = existing_key();
  // Comparing digests tells nothing of the right seal by its time.
  return !key.empty() && digest_of(seal_of(key, text)) == digest_of(seal);
}

}  // namespace reprise
