// Profiling one run, which only ONNX Runtime's C interface offers.
#include <fstream>
#include <random>

#include "ort_client.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;

/// Runs once, and returns that run's profile.
std::string profile_of_run(const Client& client, const Mlp& mlp, int seed) {
  const fs::path folder = fs::path(testing::TempDir()) / std::to_string(std::random_device()());
  fs::create_directories(folder);
  const Floats x = Mlp::input(4, seed);
  EXPECT_EQ(floats_of(client.run_profiled(on_host({4, Mlp::kWidth}, x.data()), folder / "run")),
            mlp.expected(x));
  std::string text;
  std::getline(std::ifstream(fs::directory_iterator(folder)->path()), text, '\0');
  fs::remove_all(folder);
  return text;
}

uint64_t count(const std::string& text, const std::string& word) {
  uint64_t found = 0;
  for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1)) ++found;
  return found;
}

TEST(Profile, OfOneRunHoldsThatRunAlone) {
  const Mlp mlp;
  const Client client(mlp.model());
  for (int turn = 0; turn < 3; ++turn) {
    const uint64_t before = stats().dispatches;
    const std::string profile = profile_of_run(client, mlp, turn);
    const uint64_t dispatches = stats().dispatches - before;
    ASSERT_GT(dispatches, 0U);
    EXPECT_EQ(count(profile, "\"duration_ns\""), dispatches);
    const std::string number = std::to_string(2 * turn + 1);
    EXPECT_EQ(count(profile, "\"run\" : \"" + number + '"'), dispatches) << profile;
    ASSERT_TRUE(runs_right(client, mlp, 4, turn));
  }
}

}  // namespace
}  // namespace reprise::test
