// Named graphs and their release, memoryBudget, and a lost device.
#include "ort_client.h"

namespace reprise::test {
namespace {

using Ids = std::vector<int64_t>;

Ids graph_ids() {
  Ids ids;
  for (const RepriseGraph& graph : graphs()) ids.push_back(graph.id);
  return ids;
}

class Capture : public testing::Test {
 protected:
  const Mlp mlp;
  const Client client{mlp.model(), capture()};
};

TEST_F(Capture, ReleaseFreesTheGraphAndItsIdCanBeCapturedAgain) {
  uint64_t released_bytes = 0;
  for (int cycle = 0; cycle < 3; ++cycle) {
    for (int run = 0; run < 2; ++run) ASSERT_TRUE(runs_right(client, mlp, 64, run, graph_id(1)));
    const RepriseStats before = stats();
    for (int run = 2; run < 5; ++run) ASSERT_TRUE(runs_right(client, mlp, 64, run, graph_id(1)));
    EXPECT_EQ(stats().replays, before.replays + 3);
    EXPECT_EQ(stats().submits, before.submits + 3);
    EXPECT_EQ(stats().waits, before.waits + 3);
    EXPECT_EQ(stats().buffers_created, before.buffers_created);
    ASSERT_EQ(graph_ids(), Ids{1});
    const RepriseGraph graph = graphs()[0];
    EXPECT_GE(graph.bytes, static_cast<uint64_t>(mlp.inner_bytes(64)));

    client.release_graph(1);
    EXPECT_EQ(graph_ids(), Ids{});
    // The buffers of its input and its output go with it.
    EXPECT_LT(stats().device_bytes, before.device_bytes - graph.bytes);
    if (cycle == 0) released_bytes = stats().device_bytes;
    EXPECT_EQ(stats().device_bytes, released_bytes);
  }
}

TEST_F(Capture, ReleasingAnUnknownIdDoesNothing) {
  ASSERT_TRUE(runs_right(client, mlp, 4, 0, graph_id(1)));
  ASSERT_TRUE(runs_right(client, mlp, 4, 1, graph_id(2)));
  client.release_graph(2);
  const uint64_t held = stats().device_bytes;
  for (const int id : {2, 0, 77}) client.release_graph(id);
  EXPECT_EQ(graph_ids(), Ids{1});
  EXPECT_EQ(stats().device_bytes, held);
}

TEST_F(Capture, IdsDoNotDisturbEachOther) {
  Random random(3);
  for (int run = 0; run < 60; ++run) {
    const int id = static_cast<int>(random.between(0, 3));
    if (run % 7 == 6) client.release_graph(id);
    const int64_t rows = run % 5 == 4 ? random.between(0, 40) : 3 + id * 5;
    ASSERT_TRUE(runs_right(client, mlp, rows, run, graph_id(id)));
  }
  EXPECT_EQ(graph_ids(), (Ids{0, 1, 2, 3}));
}

TEST_F(Capture, ReleasingOneIdLeavesAnotherReplaying) {
  for (const int id : {1, 1, 2, 2}) ASSERT_TRUE(runs_right(client, mlp, 4, id, graph_id(id)));
  client.release_graph(1);
  const uint64_t captures = stats().captures;
  EXPECT_TRUE(runs_right(client, mlp, 4, 9, graph_id(2)));
  EXPECT_EQ(stats().captures, captures);
}

TEST_F(Capture, TheDefaultIdIsZeroAndMinusOneKeepsNothing) {
  EXPECT_TRUE(runs_right(client, mlp, 4, 0, graph_id(-1)));
  EXPECT_EQ(graph_ids(), Ids{});
  EXPECT_TRUE(runs_right(client, mlp, 4, 1));
  EXPECT_EQ(graph_ids(), Ids{0});
}

TEST_F(Capture, AKeptOutputSurvivesLaterRunsAndTheRelease) {
  const Floats x = Mlp::input(4, 0);
  const OrtTensor kept = client.run_to_device(on_host({4, Mlp::kWidth}, x.data()));
  for (int run = 1; run < 4; ++run) ASSERT_TRUE(runs_right(client, mlp, 4, run));
  EXPECT_EQ(floats_of(kept), mlp.expected(x));
  client.release_graph(0);
  EXPECT_EQ(floats_of(kept), mlp.expected(x));
}

// ONNX Runtime finds this mistake after Reprise's part of the run, and does not tell the provider.
TEST_F(Capture, ARunThatFailsOutsideRepriseDoesNotSpoilTheNext) {
  const Floats x = Mlp::input(4, 0);
  const OrtTensor too_small = on_host({3, Mlp::kWidth}, nullptr);
  for (int run = 0; run < 3; ++run) {
    EXPECT_ANY_THROW(client.run({on_host({4, Mlp::kWidth}, x.data())}, {}, too_small));
    if (run == 2) client.release_graph(0);
    EXPECT_TRUE(runs_right(client, mlp, 4, run));
  }
}

TEST(UnnamedGraphs, AreBoundedByCount) {
  // Each pair of ranks needs a Program of its own.
  const Client client(Model()
                          .input("x", {2})
                          .input("first", {-1}, Element::i64)
                          .input("second", {-1}, Element::i64)
                          .node("t", "Reshape", {"x", "first"})
                          .node("n", "Neg", {"t"})
                          .node("y", "Reshape", {"n", "second"})
                          .output("y"));
  const Dims sizes{2, 1, 1, 1, 1, 1, 1, 1};
  const auto shape = [&](int64_t rank) { return on_host({rank}, sizes.data(), Element::i64); };
  for (int run = 0; run < 40; ++run) {
    const Floats x{static_cast<float>(run), 7};
    ASSERT_EQ(
        floats_of(client.run({on_host({2}, x.data()), shape(run / 8 + 1), shape(run % 8 + 1)})),
        Floats({-x[0], -x[1]}));
    ASSERT_EQ(graph_ids(), Ids(std::min(run + 1, 32), -1));
  }
}

class Budget : public testing::Test {
 protected:
  static constexpr uint64_t kBytes = 1 << 20;
  static Settings limited(Settings options) {
    options["memoryBudget"] = std::to_string(kBytes);
    return options;
  }
  const Mlp mlp{0, 1024};  ///< 4 KiB for each row
};

TEST_F(Budget, ARunPastItFailsWithTheBytesAndASmallerOneRuns) {
  for (const bool named : {false, true}) {
    const Client client(mlp.model(), limited(capture(named)));
    const std::string message = runs_right(client, mlp, 512, 0).message();
    EXPECT_TRUE(contains(message, "memoryBudget is 1048576 bytes: the session holds "));
    EXPECT_TRUE(contains(message, "needs " + std::to_string(mlp.inner_bytes(512))));
    EXPECT_TRUE(runs_right(client, mlp, 16, 1));
    EXPECT_LE(stats().device_bytes, kBytes);
  }
}

TEST_F(Budget, ANamedGraphHoldsItsShareUntilItIsReleased) {
  const Client client(mlp.model(), limited(capture()));
  EXPECT_TRUE(runs_right(client, mlp, 130, 0, graph_id(1)));
  EXPECT_TRUE(contains(runs_right(client, mlp, 130, 1, graph_id(2)).message(), "memoryBudget"));
  EXPECT_TRUE(runs_right(client, mlp, 130, 2, graph_id(1)));
  client.release_graph(1);
  EXPECT_TRUE(runs_right(client, mlp, 130, 3, graph_id(2)));
}

TEST(DeviceLoss, FailsEveryOldSessionAndTensorButNotANewOne) {
  const Mlp mlp;
  const Floats x = Mlp::input(4, 0);
  const Client client(mlp.model(), capture());
  const Client bystander(mlp.model());
  const OrtTensor tensor = on_device({4, Mlp::kWidth}, x.data());
  ASSERT_TRUE(runs_right(client, mlp, 4, 0));
  ASSERT_TRUE(runs_right(bystander, mlp, 4, 0));

  const std::string lost = "the device was lost";
  EXPECT_TRUE(
      fails_with(lost, [&] { client.run({tensor}, {{"reprise.inject_device_loss", "1"}}); }));
  EXPECT_TRUE(contains(runs_right(client, mlp, 4, 1).message(), lost));
  EXPECT_TRUE(contains(runs_right(bystander, mlp, 4, 1).message(), lost));
  EXPECT_TRUE(fails_with(lost, [&] { floats_of(tensor); }));
  client.release_graph(0);

  const Client fresh(mlp.model(), capture());
  EXPECT_TRUE(fails_with(lost, [&] { fresh.run({tensor}); }));
  EXPECT_TRUE(runs_right(fresh, mlp, 4, 2));
  EXPECT_EQ(floats_of(on_device({4, Mlp::kWidth}, x.data())), x);
}

}  // namespace
}  // namespace reprise::test
