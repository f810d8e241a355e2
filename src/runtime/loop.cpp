#include "runtime/loop.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reprise {
namespace {

class LoopStage final : public Stage {
 public:
  explicit LoopStage(LoopPlan plan) : plan_(std::move(plan)) {}

  StagePtr run(Frame& frame) override {
    const std::shared_ptr<Memory>& memory = frame.run.session().memory;
    std::vector<DeviceTensor> given;
    given.reserve(plan_.inputs.size());
    for (const int value : plan_.inputs) {
      const auto constant = plan_.constants.find(value);
      given.push_back(constant == plan_.constants.end() ? frame.values.at(value)
                                                        : uploaded(memory, *constant->second));
    }
    const int64_t most = only_value(given[0]);
    bool goes_on = only_value(given[1]) != 0;
    std::vector<DeviceTensor> carried(given.begin() + 2, given.end());
    std::vector<std::vector<DeviceTensor>> stacks(plan_.stacked_if_empty.size());

    frame.values[plan_.body_inputs[1]] = given[1];
    for (int64_t iteration = 0; iteration < most && goes_on; ++iteration) {
      const Scalar number{.integer = iteration};
      // The last one goes first, so that its buffer comes back and the body's recording still fits.
      frame.values.erase(plan_.body_inputs[0]);
      frame.values[plan_.body_inputs[0]] = uploaded(
          memory,
          *weight_of(DType::i64, std::vector<int64_t>(given[0].shape.size(), 1), {&number, 1}));
      for (size_t i = 0; i < carried.size(); ++i)
        frame.values[plan_.body_inputs[i + 2]] = carried[i];
      frame.values.erase(plan_.body_outputs[0]);
      run_stages(plan_.body, frame);
      const auto result = [&](size_t i) {
        return std::move(frame.values.extract(plan_.body_outputs[i + 1]).mapped());
      };
      for (size_t i = 0; i < carried.size(); ++i) carried[i] = result(i);
      for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(result(carried.size() + i));
      goes_on = plan_.keeps_condition || only_value(frame.values.at(plan_.body_outputs[0])) != 0;
    }

    for (size_t i = 0; i < carried.size(); ++i) frame.values[plan_.outputs[i]] = carried[i];
    for (size_t i = 0; i < stacks.size(); ++i) {
      frame.values[plan_.outputs[carried.size() + i]] =
          stacks[i].empty() ? plan_.stacked_if_empty[i] : stacked(memory, stacks[i]);
    }
    return plan_.next;
  }

 private:
  static DeviceTensor uploaded(const std::shared_ptr<Memory>& memory, const Weight& weight) {
    DeviceTensor tensor = DeviceTensor::allocate(memory, weight.type, weight.shape);
    if (weight.bytes() > 0)
      with_bytes(weight, [&](auto bytes) { tensor.allocation->upload(0, bytes); });
    return tensor;
  }

  int64_t only_value(const DeviceTensor& tensor) const {
    require(element_count(tensor.shape) == 1, "node '", plan_.name,
            "' (Loop): a count or condition has the shape ", tensor.shape);
    return read_scalar(tensor.type, tensor.read()->data(), 0).integer;
  }

  DeviceTensor stacked(const std::shared_ptr<Memory>& memory,
                       const std::vector<DeviceTensor>& parts) const {
    std::vector<int64_t> shape = parts[0].shape;
    shape.insert(shape.begin(), std::ssize(parts));
    DeviceTensor all = DeviceTensor::allocate(memory, parts[0].type, shape);
    const int64_t bytes = parts[0].bytes();
    std::vector<Command> copies;
    for (const DeviceTensor& piece : parts) {
      require(piece.shape == parts[0].shape, "node '", plan_.name,
              "' (Loop): cannot stack the shapes ", parts[0].shape, " and ", piece.shape);
      if (bytes == 0) continue;
      const int64_t offset = bytes * std::ssize(copies);
      copies.emplace_back(
          CopyCommand{{piece.allocation->buffer_on(memory->device()), piece.offset, bytes},
                      all.allocation->buffer_on(memory->device()),
                      offset});
    }
    if (!copies.empty()) memory->device()->record(std::move(copies))->submit();
    return all;
  }

  LoopPlan plan_;
};

}  // namespace

StagePtr make_loop_stage(LoopPlan plan) { return std::make_shared<LoopStage>(std::move(plan)); }

}  // namespace reprise
