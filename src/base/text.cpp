#include "base/text.h"

#include <array>
#include <charconv>

namespace reprise {
namespace {

template <class Real>
std::string shortest(Real value) {
  std::array<char, 40> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

}  // namespace

std::string real_text(double value) { return shortest(value); }
std::string real_text(float value) { return shortest(value); }

uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return hash;
}

}  // namespace reprise
