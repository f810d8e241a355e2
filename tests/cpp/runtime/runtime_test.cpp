// The runtime on a Device that computes nothing. Its buffers cost no memory, and a test decides
// when a wait for it ends.
#include <future>
#include <utility>

#include "base/counters.h"
#include "runtime/stage.h"
#include "test_graph.h"

namespace reprise::test {
namespace {

using namespace std::chrono_literals;

/// Called in place of this thread's next wait for the device.
thread_local std::function<void()> on_wait;

class FakeBuffer final : public Buffer {
 public:
  using Buffer::Buffer;
  std::span<const std::byte> map() override {
    if (on_wait) std::exchange(on_wait, {})();
    bytes_.resize(size());
    return bytes_;
  }
  void unmap() override {}

 private:
  std::vector<std::byte> bytes_;
};

class FakeRecording final : public Recording {
  void submit() override {}
  void prepare() override {}
};

class FakeDevice final : public Device {
  const Capabilities& capabilities() const override { return capabilities_; }
  shader::Printer printer() const override { return shader::print_wgsl; }
  BufferPtr create_buffer(int64_t size, Buffer::Usage, const std::string&) override {
    return std::make_shared<FakeBuffer>(size);
  }
  PipelinePtr create_pipeline(const shader::Source&, bool) override {
    return std::make_shared<Pipeline>();
  }
  std::shared_ptr<Bindings> bind(const PipelinePtr&, std::vector<BufferRange>) override {
    return std::make_shared<Bindings>();
  }
  std::unique_ptr<Recording> record(std::vector<Command>) override {
    return std::make_unique<FakeRecording>();
  }
  void write(Buffer&, int64_t, std::span<const std::byte>) override {}
  void finish() override {}
  Health& health() const override {
    static Health always_well;
    return always_well;
  }

  Capabilities capabilities_;
};

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kWidth = 1024;
constexpr int64_t kRowsPerMiB = kMiB / kWidth / 4;

/// Sums the softmax of each row, with an intermediate as large as its input. With `gathers`, it
/// then picks sums by indices that only the device has, so the run waits for the error record.
StagePtr make_stage(bool gathers = false) {
  return std::make_shared<ProgramStage>(std::vector{0}, [gathers](StageInputs& inputs) {
    TestGraph graph;
    const Tensor x = graph.input({graph.dynamic(inputs.tensors()[0].shape[0]), kWidth});
    Tensor y = reduce(Reduction::sum, softmax(x), {1});
    if (gathers) y = gather(y, y->shape, {0, 0}, {0}, {cast(y, DType::i32)}, Bounds::check);
    graph.outputs = {y};
    return Compiled{graph.compiled(), {1}};
  });
}

DeviceTensor run(Session& session, const StagePtr& stage, int64_t rows,
                 std::optional<int> graph_id = {}) {
  Run run(session, graph_id);
  Frame frame{run};
  frame.values[0] = DeviceTensor::allocate(session.memory, DType::f32, {rows, kWidth});
  frame.destination = [](int, DType, const std::vector<int64_t>&) { return std::nullopt; };
  run_stages(stage, frame).get();
  return frame.values.at(1);
}

void fetch(const DeviceTensor& tensor) {
  HostBytes bytes;
  tensor.read(bytes).get();
}

int64_t graph_bytes() {
  int64_t total = 0;
  for (const GraphReport& graph : GraphCache::report_all()) total += graph.bytes;
  return total;
}

class Runtime : public testing::Test {
 protected:
  /// Whether `other` can finish on a thread of its own while `waiter` is in its wait for the
  /// device.
  static bool finishes_during_wait(const std::function<void()>& waiter,
                                   const std::function<void()>& other) {
    std::future<void> done;
    bool finished = false;
    on_wait = [&] {
      done = std::async(std::launch::async, other);
      // The limit only turns a deadlock into a failure.
      finished = done.wait_for(20s) == std::future_status::ready;
    };
    waiter();
    on_wait = nullptr;
    if (done.valid()) done.get();
    return finished;
  }

  Session session{std::make_shared<FakeDevice>(), {}};
};

TEST_F(Runtime, TheCacheDropsTheLeastRecentGraphPastItsCount) {
  std::vector<StagePtr> stages(GraphCache::kMostUnnamed + 1);
  for (StagePtr& stage : stages) {
    stage = make_stage();
    run(session, stage, 2);
    run(session, stages[0], 2);
  }
  EXPECT_EQ(GraphCache::report_all().size(), GraphCache::kMostUnnamed);
  const uint64_t buffers = counters().buffers_created;
  run(session, stages[0], 2);
  run(session, stages[2], 2);
  EXPECT_EQ(counters().buffers_created, buffers);
  run(session, stages[1], 2);
  EXPECT_GT(counters().buffers_created, buffers);
}

TEST_F(Runtime, TheCacheIsBoundedByBytes) {
  std::vector<StagePtr> stages(14);
  for (StagePtr& stage : stages) {
    stage = make_stage();
    run(session, stage, 100 * kRowsPerMiB);
    EXPECT_LE(graph_bytes(), GraphCache::kMostUnnamedBytes + 101 * kMiB);
  }
  // Ten fit, beside the one in use.
  EXPECT_EQ(GraphCache::report_all().size(), 11U);
}

TEST_F(Runtime, ABudgetDropsUnnamedGraphsBeforeItFailsARun) {
  Session limited(std::make_shared<FakeDevice>(), {.memory_budget = 35 * kMiB});
  const std::vector stages{make_stage(), make_stage(), make_stage(), make_stage()};
  run(limited, stages[0], 10 * kRowsPerMiB, 7);
  for (const StagePtr& stage : stages) {
    run(limited, stage, 10 * kRowsPerMiB);
    EXPECT_LE(counters().device_bytes, static_cast<uint64_t>(35 * kMiB));
  }
  EXPECT_TRUE(fails_with("memoryBudget", [&] { run(limited, stages[0], 20 * kRowsPerMiB); }));
  EXPECT_EQ(GraphCache::report_all().at(0).id, 7);
  EXPECT_EQ(graph_bytes() / kMiB, 10);
  run(limited, stages[1], kRowsPerMiB);
}

TEST_F(Runtime, FetchingAResultHoldsUpNoRunAndNoRelease) {
  const StagePtr stage = make_stage();
  for (const std::optional<int> id : {std::optional<int>(), std::optional(1)}) {
    EXPECT_TRUE(finishes_during_wait([&] { fetch(run(session, stage, 4, id)); },
                                     [&] {
                                       fetch(run(session, stage, 4, id));
                                       fetch(run(session, make_stage(), 4, id));
                                       GraphCache::report_all();
                                       session.graphs->release(1);
                                     }));
  }
}

TEST_F(Runtime, FetchingAResultHoldsUpNoOtherFetch) {
  const StagePtr stage = make_stage();
  const DeviceTensor earlier = run(session, stage, 4);
  fetch(earlier);
  EXPECT_TRUE(
      finishes_during_wait([&] { fetch(run(session, stage, 4)); }, [&] { fetch(earlier); }));
}

TEST_F(Runtime, AWaitInsideARunHoldsUpNobody) {
  const StagePtr stage = make_stage(true);
  const DeviceTensor earlier = run(session, stage, 4, 1);
  EXPECT_TRUE(finishes_during_wait([&] { run(session, stage, 4, 1); },
                                   [&] {
                                     fetch(earlier);
                                     fetch(run(session, stage, 4, 1));
                                     session.graphs->release(1);
                                   }));
  // The run that was under way kept its graph to the end, and then let go of it.
  EXPECT_TRUE(GraphCache::report_all().empty());
}

}  // namespace
}  // namespace reprise::test
