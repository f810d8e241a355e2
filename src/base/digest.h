// Digests and checksums, as hexadecimal text.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace reprise {

/// The first 256 bits of BLAKE2b-512. Nobody can make two inputs with one digest.
std::string digest_of(std::span<const std::byte> bytes);
inline std::string digest_of(std::string_view text) {
  return digest_of(std::as_bytes(std::span(text)));
}

/// Likewise of its HMAC, which only those who know `key` can compute.
std::string seal_of(std::string_view key, std::string_view text);

/// XXH64, which is ten times as fast, and finds only accidents.
std::string checksum_of(std::span<const std::byte> bytes);

}  // namespace reprise
