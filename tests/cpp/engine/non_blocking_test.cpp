// The engine on a device that cannot block, as a browser's cannot.
#include <deque>
#include <utility>

#include "device/open_devices.h"
#include "engine/test_model.h"

namespace reprise::test {
namespace {

/// What a browser would do on later turns of its event loop.
using Events = std::deque<std::function<void()>>;

SignalPtr later(Events& events, std::function<void()> work) {
  auto signal = std::make_shared<Signal>();
  events.emplace_back([signal, work = std::move(work)] {
    work();
    signal->set();
  });
  return signal;
}

class LateBuffer final : public Buffer {
 public:
  LateBuffer(BufferPtr real, Events& events)
      : Buffer(real->size()), real(std::move(real)), events_(events) {}

  SignalPtr request_map() override {
    return bytes_ ? nullptr : later(events_, [real = real, this] { bytes_ = real->map(); });
  }
  std::span<const std::byte> map() override {
    ensure(bytes_.has_value(), "a map blocked");
    return *bytes_;
  }
  void unmap() override {
    bytes_.reset();
    real->unmap();
  }

  const BufferPtr real;

 private:
  Events& events_;
  std::optional<std::span<const std::byte>> bytes_;
};

struct LatePipeline final : Pipeline {
  SignalPtr compiled() const override { return signal; }

  PipelinePtr real;
  SignalPtr signal;
  bool is_ready = false;
};

/// A real device, whose every wait is an error unless it was requested and an event has ended it.
class BrowserDevice final : public Device {
 public:
  BrowserDevice(std::shared_ptr<Device> real, Events& events)
      : real_(std::move(real)), events_(events) {}

  const Capabilities& capabilities() const override { return real_->capabilities(); }
  shader::Printer printer() const override { return real_->printer(); }
  Health& health() const override { return real_->health(); }
  bool may_block() const override { return false; }

  BufferPtr create_buffer(int64_t size, Buffer::Usage usage, const std::string& label) override {
    const BufferPtr real = real_->create_buffer(size, usage, label);
    return usage == Buffer::Usage::readback ? std::make_shared<LateBuffer>(real, events_) : real;
  }
  PipelinePtr create_pipeline(const shader::Source& source, bool checked) override {
    const auto made = std::make_shared<LatePipeline>();
    made->real = real_->create_pipeline(source, checked);
    const std::lock_guard lock(mutex_);
    made->signal = later(events_, [made] { made->is_ready = true; });
    return made;
  }
  std::shared_ptr<Bindings> bind(const PipelinePtr& pipeline,
                                 std::vector<BufferRange> ranges) override {
    const auto& late = dynamic_cast<const LatePipeline&>(*pipeline);
    ensure(late.is_ready, "a pipeline blocked");
    return real_->bind(late.real, std::move(ranges));
  }
  std::unique_ptr<Recording> record(std::vector<Command> commands) override {
    for (Command& command : commands) {
      auto* copy = std::get_if<CopyCommand>(&command);
      const auto* late = copy == nullptr ? nullptr : dynamic_cast<LateBuffer*>(copy->to.get());
      if (late != nullptr) copy->to = BufferPtr(copy->to, late->real.get());
    }
    return real_->record(std::move(commands));
  }
  void write(Buffer& buffer, int64_t offset, std::span<const std::byte> data) override {
    real_->write(buffer, offset, data);
  }
  SignalPtr request_finish() override {
    return later(events_, [this] {
      real_->finish();
      has_finished_ = true;
      ++finishes;
    });
  }
  void finish() override { ensure(std::exchange(has_finished_, false), "a finish blocked"); }

  int finishes = 0;

 private:
  std::shared_ptr<Device> real_;
  Events& events_;
  std::mutex mutex_;
  bool has_finished_ = false;
};

class NonBlocking : public testing::Test {
 protected:
  /// Open devices are kept for the life of the process, and known by their adapter's address.
  struct Browser {
    Browser() : adapter(find_device(default_backend(), 0).first()) {
      adapter.open =
          [this, real = open_device(find_device(default_backend(), 0).first(), {})](Debugging) {
            return device = std::make_shared<BrowserDevice>(real, events);
          };
    }
    Events events;
    Adapter adapter;
    std::shared_ptr<BrowserDevice> device;
  };
  static Browser& browser() {
    static Browser& one = *new Browser;
    return one;
  }

  Array run(const Array& x) {
    Array result;
    const Task task = model_.run(x, result);
    EXPECT_FALSE(task.has_ended());
    for (Events& events = browser().events; !events.empty(); events.pop_front()) events.front()();
    task.get();
    return result;
  }

  ValueId integers(ValueId x) { return model_.node("Cast", {x}, DType::i64, {{"to", int64_t{7}}}); }

  TestModel model_{browser().adapter};
};

TEST_F(NonBlocking, SizesThatAreData) {
  const ValueId x = model_.input({2});
  const ValueId one = model_.constant({{1}, {1.5F}});
  model_.load(model_.node("Expand", {one, integers(x)}));
  expect_close(run({{2}, {2, 3}}), {{2, 3}, Floats(6, 1.5F)});
  expect_close(run({{2}, {4, 2}}), {{4, 2}, Floats(8, 1.5F)});
  expect_close(run({{2}, {0, 2}}), {{0, 2}, {}});
}

TEST_F(NonBlocking, AnIndexThatTheDeviceChecks) {
  const ValueId table = model_.constant({{3}, {10, 20, 30}});
  model_.load(model_.node("Gather", {table, integers(model_.input({2}))}));
  expect_close(run({{2}, {2, 0}}), {{2}, {30, 10}});
  EXPECT_TRUE(fails_with("index 7 is out of range", [&] { run({{2}, {1, 7}}); }));
  expect_close(run({{2}, {1, -1}}), {{2}, {20, 30}});
}

TEST_F(NonBlocking, ALoopThatStopsByItsCondition) {
  // More steps than may be pending, so that the run has to wait for the device to be idle too.
  constexpr float kSteps = 1100;
  const std::vector<int64_t> scalar;
  const ValueId x = model_.input(scalar);
  const ValueId sum = model_.value(DType::f32, scalar);
  const ValueId next = model_.node("Add", {sum, model_.constant({scalar, {1}})});
  const ValueId goes_on =
      model_.node("Less", {next, model_.constant({scalar, {kSteps}})}, DType::boolean);
  OnnxNode loop{"loop",
                "",
                "Loop",
                13,
                {kAbsent, model_.constant(DType::boolean, scalar, std::vector<uint8_t>{1}), x},
                {model_.value(DType::f32)}};
  loop.bodies["body"] = {
      nullptr,
      std::exchange(model_.graph.nodes, {}),
      {model_.value(DType::i64, scalar), model_.value(DType::boolean, scalar), sum},
      {goes_on, next}};
  model_.graph.nodes = {std::make_shared<OnnxNode>(loop)};
  model_.load(loop.outputs[0]);
  const int finishes = browser().device->finishes;
  expect_close(run({scalar, {0.5F}}), {scalar, {kSteps + 0.5F}});
  EXPECT_GT(browser().device->finishes, finishes);
}

TEST_F(NonBlocking, AWeightThatOnlyTheDeviceHasIsPackedAgain) {
  constexpr int64_t kSide = 512;
  const Array weights = model_.draw({kSide, kSide});
  const ValueId w = model_.constant(weights);
  const ValueId x = model_.input({-1, kSide});
  // The first stage reads the weight as it is, and the second, whose size is data, transposed.
  const ValueId first = model_.node("MatMul", {x, w});
  const ValueId zero =
      model_.node("Mul", {model_.node("ReduceMax", {first}), model_.constant({{1}, {0}})});
  const ValueId sizes =
      integers(model_.node("Add", {zero, model_.constant({{1, 2}, {-1, kSide}})}));
  const ValueId flat = model_.node(
      "Reshape", {sizes, model_.constant(DType::i64, {1}, std::vector<int64_t>{2})}, DType::i64);
  const ValueId again = model_.node("Reshape", {x, flat});
  const ValueId square = model_.node("Reshape", {w, flat});
  model_.load(model_.node("MatMul", {again, model_.node("Transpose", {square})}));

  Array turned = weights;
  for (int64_t i = 0; i < kSide * kSide; ++i)
    turned.values[i] = weights.values[i % kSide * kSide + i / kSide];
  const Array given = model_.draw({2, kSide});
  expect_close(run(given), product_of(given, turned));
}

TEST_F(NonBlocking, ARunThatWaitsKeepsOthersOutUntilItIsDropped) {
  model_.load(model_.node("Relu", {model_.input({-1, 3, 1, 2})}));
  const Array x{{1, 3, 1, 2}, {-1, 2, -3, 4, 5, -6}};
  Array unused;
  {
    const Task dropped = model_.run(x, unused);
    EXPECT_FALSE(dropped.has_ended());
    EXPECT_TRUE(fails_with("has not ended", [&] { model_.run(x, unused).get(); }));
  }
  expect_close(run(x), {x.shape, {0, 2, 0, 4, 5, 0}});
}

}  // namespace
}  // namespace reprise::test
