#include "base/digest.h"

#include <array>
#include <boost/hash2/blake2.hpp>
#include <boost/hash2/xxhash.hpp>
#include <charconv>

namespace reprise {
namespace {

constexpr size_t kDigits = 64;

}  // namespace

std::string digest_of(std::span<const std::byte> bytes) {
  boost::hash2::blake2b_512 hash;
  hash.update(bytes.data(), bytes.size());
  return to_string(hash.result()).substr(0, kDigits);
}

std::string seal_of(std::string_view key, std::string_view text) {
  boost::hash2::hmac_blake2b_512 hash(key.data(), key.size());
  hash.update(text.data(), text.size());
  return to_string(hash.result()).substr(0, kDigits);
}

std::string checksum_of(std::span<const std::byte> bytes) {
  boost::hash2::xxhash_64 hash;
  hash.update(bytes.data(), bytes.size());
  std::array<char, 16> digits{};
  return {digits.data(),
          std::to_chars(digits.data(), digits.data() + digits.size(), hash.result(), 16).ptr};
}

}  // namespace reprise
