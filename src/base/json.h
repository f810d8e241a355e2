// JSON, through nlohmann/json. Its header is slow to compile: include this in source files only.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace reprise {

/// Keeps its keys in the order in which they were given.
using Json = nlohmann::ordered_json;

/// One line. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value);

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace reprise
