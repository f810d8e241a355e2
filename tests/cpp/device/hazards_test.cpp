#include "device/hazards.h"

#include <gtest/gtest.h>

#include <array>

namespace reprise {
namespace {

const std::array<char, 3> kBuffers{};

Hazards::Use reads(size_t buffer, int64_t offset = 0) {
  return {&kBuffers[buffer], offset, 16, false};
}
Hazards::Use writes(size_t buffer, int64_t offset = 0) {
  return {&kBuffers[buffer], offset, 16, true};
}

TEST(Hazards, IndependentCommandsNeedNoBarrier) {
  Hazards hazards;
  EXPECT_FALSE(hazards.add(std::array{reads(0), writes(1)}));
  EXPECT_FALSE(hazards.add(std::array{reads(0), writes(2)}));
  EXPECT_FALSE(hazards.add(std::array{reads(0), writes(1, 16)}));
}

TEST(Hazards, EachKindOfDependenceNeedsOne) {
  for (const auto& [first, second] :
       {std::pair{writes(0), reads(0, 12)}, std::pair{reads(0), writes(0, 12)},
        std::pair{writes(0, 12), writes(0)}}) {
    Hazards hazards;
    EXPECT_FALSE(hazards.add(std::array{first}));
    EXPECT_FALSE(hazards.add(std::array{writes(1)}));
    EXPECT_TRUE(hazards.add(std::array{second}));
  }
}

TEST(Hazards, ABarrierCoversAllBeforeIt) {
  Hazards hazards;
  hazards.add(std::array{writes(0), writes(1)});
  EXPECT_TRUE(hazards.add(std::array{reads(0), writes(2)}));
  EXPECT_FALSE(hazards.add(std::array{reads(1)}));
  EXPECT_TRUE(hazards.add(std::array{reads(2)}));
}

}  // namespace
}  // namespace reprise
