// Building messages without the weight of <sstream>.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace reprise {

/// The shortest text that reads back as `value`, whatever the host's locale.
std::string real_text(double value);
std::string real_text(float value);

/// `text` as a JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

/// `text` with U+FFFD for each zero byte, and for each that is not UTF-8.
std::string valid_utf8(std::string_view text);

/// FNV-1a, for what must stay the same in every build, such as the name of a file.
uint64_t stable_hash(std::string_view text);

/// Appends text, a number, a list (as "[a,b]") or anything with a `to_string`.
template <class T>
void append(std::string& out, const T& part) {
  if constexpr (std::is_convertible_v<const T&, std::string_view> || std::is_same_v<T, char>) {
    out += part;
  } else if constexpr (std::is_same_v<T, bool>) {
    out += part ? "true" : "false";
  } else if constexpr (std::is_floating_point_v<T>) {
    out += real_text(part);
  } else if constexpr (std::is_integral_v<T>) {
    out += std::to_string(part);
  } else if constexpr (requires { part.begin(); }) {
    out += '[';
    const char* separator = "";
    for (const auto& item : part) {
      out += separator;
      append(out, item);
      separator = ",";
    }
    out += ']';
  } else {
    out += to_string(part);
  }
}

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

template <class List>
std::string join(const List& items, std::string_view separator) {
  std::string out;
  bool first = true;
  for (const auto& item : items) {
    if (!first) out += separator;
    append(out, item);
    first = false;
  }
  return out;
}

}  // namespace reprise
