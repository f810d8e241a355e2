#include "runtime/loop.h"

#include "base/contains.h"
#include "base/error.h"
#include "runtime/stack.h"

namespace reprise {
namespace {

class LoopStage final : public Stage {
 public:
  explicit LoopStage(LoopPlan plan) : plan_(std::move(plan)) {}

  Task run(Frame& frame, StagePtr& next) override {
    const std::shared_ptr<Memory>& memory = frame.run.session().memory;
    std::vector<DeviceTensor> given;
    given.reserve(plan_.inputs.size());
    for (const int value : plan_.inputs) {
      const auto constant = plan_.constants.find(value);
      if (constant == plan_.constants.end()) {
        given.push_back(frame.values.at(value));
        continue;
      }
      const Weight& weight = *constant->second;
      HostCopy::Bytes held;
      if (weight.host_copy) co_await weight.host_copy->get(held);
      given.push_back(uploaded(memory, weight));
    }
    int64_t most = 0;
    int64_t condition = 0;
    co_await read_only_value(given[0], most);
    co_await read_only_value(given[1], condition);
    std::vector<DeviceTensor> carried(given.begin() + 2, given.end());
    std::vector<Stack> stacks;
    stacks.reserve(plan_.stacked_if_empty.size());
    for (int64_t i = 0; i < std::ssize(plan_.stacked_if_empty); ++i)
      stacks.emplace_back(memory, plan_.name, !contains(plan_.joined, i));
    (frame.values[plan_.body_inputs[1]] = given[1]).shape = plan_.condition_shape;
    RunClock& clock = frame.run.clock();
    std::optional<Forecast> forecast = condition != 0 ? forecast_for(most, clock) : std::nullopt;
    for (int64_t iteration = 0; iteration < most && condition != 0;) {
      const Scalar number{.integer = iteration};
      // The last one goes first, so that its buffer comes back and the body's recording still fits.
      frame.values.erase(plan_.body_inputs[0]);
      frame.values[plan_.body_inputs[0]] =
          uploaded(memory, *weight_of(DType::i64, plan_.iteration_shape, {&number, 1}));
      for (size_t i = 0; i < carried.size(); ++i)
        frame.values[plan_.body_inputs[i + 2]] = carried[i];
      frame.values.erase(plan_.body_outputs[0]);
      LoopSteps loop{plan_.body_inputs[0],
                     std::span(plan_.body_inputs).subspan(2),
                     std::span(plan_.body_outputs).subspan(1),
                     {iteration, most - iteration}};
      StagePtr rest = plan_.body;
      // The first step's carried values are not the Loop's own to write over.
      auto* body = dynamic_cast<ProgramStage*>(plan_.body.get());
      if (body != nullptr && plan_.keeps_condition && iteration > 0)
        co_await body->run(frame, rest, &loop);
      co_await run_stages(rest, frame);
      Steps& steps = loop.steps;
      iteration += steps.done;
      const auto result = [&](size_t i) {
        return std::move(frame.values.extract(plan_.body_outputs[i + 1]).mapped());
      };
      for (size_t i = 0; i < carried.size(); ++i) carried[i] = result(i);
      for (size_t i = 0; i < stacks.size(); ++i) {
        DeviceTensor last = result(carried.size() + i);
        steps.done > 1 ? stacks[i].push_steps(std::move(steps.stacks[i]))
                       : stacks[i].push(std::move(last));
      }
      if (!plan_.keeps_condition)
        co_await read_only_value(frame.values.at(plan_.body_outputs[0]), condition);
      co_await clock.advance(0);
      if (forecast) co_await forecast->count(steps.done);
    }

    for (size_t i = 0; i < carried.size(); ++i) frame.values[plan_.outputs[i]] = carried[i];
    for (size_t i = 0; i < stacks.size(); ++i) {
      frame.values[plan_.outputs[carried.size() + i]] =
          stacks[i].empty() ? plan_.stacked_if_empty[i] : stacks[i].joined();
    }
    next = plan_.next;
  }

 private:
  static DeviceTensor uploaded(const std::shared_ptr<Memory>& memory, const Weight& weight) {
    DeviceTensor tensor = DeviceTensor::allocate(memory, weight.type, weight.shape);
    if (weight.bytes() > 0)
      with_bytes(weight, [&](auto bytes) { tensor.allocation->upload(0, bytes); });
    return tensor;
  }

  Task read_only_value(const DeviceTensor& tensor, int64_t& value) const {
    require(element_count(tensor.shape) == 1, "node '", plan_.name,
            "' (Loop): a count or condition has the shape ", tensor.shape);
    HostBytes bytes;
    co_await tensor.read(bytes);
    value = read_scalar(tensor.type, bytes->data(), 0).integer;
  }

  /// Nothing for a Loop that can stop by its condition: exporters give that the largest count.
  std::optional<Forecast> forecast_for(int64_t steps, RunClock& clock) const {
    constexpr double kFastestStep = 1e-6;
    constexpr int64_t kPatience = 1024;
    if (!plan_.keeps_condition) return std::nullopt;
    const std::string what = cat("the ", steps, " steps of node '", plan_.name, "'");
    clock.expect(static_cast<double>(steps) * kFastestStep, what);
    return Forecast(clock, steps, kPatience, what);
  }

  LoopPlan plan_;
};

}  // namespace

StagePtr make_loop_stage(LoopPlan plan) { return std::make_shared<LoopStage>(std::move(plan)); }

}  // namespace reprise
