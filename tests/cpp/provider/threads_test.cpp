// Runs on several threads, with every result checked.
#include <atomic>
#include <thread>

#include "ort_client.h"

namespace reprise::test {
namespace {

constexpr int kThreads = 4;
constexpr int kRuns = 30;

/// Calls `work` on four threads, and `disturb` on this one for as long as they last.
void race(const std::function<void(int thread)>& work, const std::function<void(int)>& disturb) {
  std::atomic<int> working = kThreads;
  std::vector<std::jthread> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      EXPECT_NO_THROW(work(thread));
      --working;
    });
  }
  for (int round = 0; round == 0 || working > 0; ++round) {
    disturb(round);
    std::this_thread::yield();
  }
}

/// The MLP on the rows of `x` that `rows` picks. A row that is not there fails the run.
Model picking(const Mlp& mlp) {
  Model model = mlp.model();
  model.outputs.clear();
  return model.input("rows", {-1}, Element::i64).node("z", "Gather", {"y", "rows"}).output("z");
}

void run_and_check(const Client& client, const Mlp& mlp, int thread) {
  Random random(thread);
  for (int run = 0; run < kRuns; ++run) {
    const int64_t rows = random.between(2, 24);
    const Floats x = Mlp::input(rows, thread * kRuns + run);
    const bool fails = run % 5 == 3;
    const int64_t row = fails ? rows : random.between(0, rows - 1);
    const auto place = random.between(0, 1) == 0 ? on_host : on_device;
    const std::vector inputs{place({rows, Mlp::kWidth}, x.data(), Element::f32),
                             place({1}, &row, Element::i64)};
    // Threads sometimes share an id.
    const Settings options = graph_id(static_cast<int>(random.between(-1, 2)));
    if (fails) {
      EXPECT_TRUE(fails_with("out of range", [&] { client.run(inputs, options); }));
      continue;
    }
    const Floats y = mlp.expected(x);
    const auto first = y.begin() + row * Mlp::kWidth;
    EXPECT_EQ(floats_of(client.run(inputs, options)), Floats(first, first + Mlp::kWidth));
  }
}

class Threads : public testing::TestWithParam<std::tuple<int, bool>> {};

TEST_P(Threads, GetRightAnswersWhileSessionsComeAndGoAndRunsFail) {
  const int sessions = std::get<0>(GetParam());
  const Settings options = capture(std::get<1>(GetParam()));
  {
    std::vector<Client> clients;
    clients.reserve(sessions);
    for (int i = 0; i < sessions; ++i) clients.emplace_back(picking(Mlp(i)), options);
    race([&](int i) { run_and_check(clients[i % sessions], Mlp(i % sessions), i); },
         [&](int round) {
           const Mlp other(100 + round);
           EXPECT_TRUE(runs_right(Client(other.model(), options), other, 5, round));
           EXPECT_LE(graphs().size(), static_cast<size_t>(3 * sessions));
         });
  }
  EXPECT_EQ(stats().device_bytes, 0U);
}

INSTANTIATE_TEST_SUITE_P(SessionsAndCapture, Threads,
                         testing::Combine(testing::Values(1, kThreads), testing::Bool()));

TEST(ReleaseRace, NeverDisturbsARun) {
  const Mlp mlp;
  const Client client(mlp.model(), capture());
  race(
      [&](int thread) {
        for (int run = 0; run < kRuns; ++run)
          EXPECT_TRUE(runs_right(client, mlp, 6, thread * kRuns + run, graph_id(thread % 2)));
      },
      [&](int round) { client.release_graph(round % 2); });
  for (const int id : {0, 1}) client.release_graph(id);
  EXPECT_TRUE(graphs().empty());
}

}  // namespace
}  // namespace reprise::test
