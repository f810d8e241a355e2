// Reading the small texts of options, attributes and files.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

namespace reprise {

/// Nothing unless all of `text` is a decimal number that the type holds.
template <class Integer>
std::optional<Integer> parse_integer(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// Takes the text up to `separator`, and that too, off the front of `rest`.
inline std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view taken = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(taken.size() + 1, rest.size()));
  return taken;
}

}  // namespace reprise
