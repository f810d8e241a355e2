// Threefry-2x32 with 20 rounds (Salmon and others, 2011): random bits as a function of a counter.
#pragma once

#include <array>
#include <cstdint>

namespace reprise {

/// `Word` is 32 bits wide: a host integer or a shader's value, so that the two cannot differ.
template <class Word>
std::array<Word, 2> threefry(std::array<Word, 2> counter, std::array<Word, 2> key) {
  constexpr std::array<uint32_t, 8> kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<Word, 3> keys{key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDAU};
  Word a = counter[0] + keys[0];
  Word b = counter[1] + keys[1];
  for (uint32_t round = 1; round <= 20; ++round) {
    const uint32_t rotation = kRotations[(round - 1) % 8];
    a = a + b;
    b = (b << rotation | b >> (32 - rotation)) ^ a;
    if (round % 4 != 0) continue;
    a = a + keys[round / 4 % 3];
    b = b + keys[(round / 4 + 1) % 3] + round / 4;
  }
  return {a, b};
}

}  // namespace reprise
