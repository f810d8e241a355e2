// The program cache: a file for each model's Programs, in a folder that processes share.
// docs/start-up.md describes the format. Nothing here fails: a cache that cannot be used only
// costs time.
#pragma once

#include <filesystem>

#include "engine/program_archive.h"

namespace reprise {

class ProgramCache {
 public:
  /// As the environment has it. Nothing if it is turned off. Fails on a bad size.
  static std::optional<ProgramCache> from_environment();

  /// Adds the Programs under `key`, if there are any and they are whole.
  void read(const std::string& key, ProgramArchive& archive) const;
  /// Keeps them, with those that other processes have kept under `key` meanwhile.
  void write(const std::string& key, ProgramArchive& archive) const;

 private:
  ProgramCache(std::filesystem::path folder, uintmax_t limit)
      : folder_(std::move(folder)), limit_(limit) {}

  void make_room(uintmax_t bytes) const;

  std::filesystem::path folder_;
  uintmax_t limit_;
};

}  // namespace reprise
