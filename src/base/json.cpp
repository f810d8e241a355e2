#include "base/json.h"

#include <algorithm>

#include "base/text.h"

namespace reprise {

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string json_string(std::string_view text) { return json_text(text); }

std::string valid_utf8(std::string_view text) {
  std::string bytes(text);
  std::ranges::replace(bytes, '\0', '\xFF');
  const bool is_ascii = std::ranges::all_of(bytes, [](unsigned char c) { return c < 0x80; });
  return is_ascii ? bytes : Json::parse(json_text(bytes)).get<std::string>();
}

}  // namespace reprise
