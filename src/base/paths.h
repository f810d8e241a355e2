// Paths are UTF-8 in Reprise's strings, on every system.
#pragma once

#include <filesystem>
#include <string>

namespace reprise {

inline std::filesystem::path path_of(const std::string& text) {
  return std::u8string(text.begin(), text.end());
}

inline std::string text_of(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace reprise
