#include "plan/layout.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace reprise {

std::vector<int64_t> evaluate(const Shape& shape, const Sizes& sizes) {
  std::vector<int64_t> values(shape.size());
  std::ranges::transform(shape, values.begin(), std::cref(sizes));
  return values;
}

int64_t checked_bytes(const Program::Tensor& tensor, const std::vector<int64_t>& shape,
                      const Limits& limits) {
  const int64_t count = element_count(shape);
  const int64_t bytes = ceil_divide(count * tensor.element_bits, 8);
  support_only(count <= kMaxElements && round_up(bytes, kBufferGranule) <= limits.buffer_bytes,
               "node '", tensor.name, "' needs a tensor of shape ", shape,
               ", and the device holds at most ", kMaxElements, " elements and ",
               limits.buffer_bytes, " bytes in one");
  return bytes;
}

std::vector<std::vector<int64_t>> output_shapes(const Program& program, const Sizes& sizes) {
  for (const Program::Tensor& tensor : program.tensors) {
    if (tensor.place == Program::Tensor::Place::output)
      checked_bytes(tensor, evaluate(tensor.shape, sizes), program.limits);
  }
  std::vector<std::vector<int64_t>> shapes;
  shapes.reserve(program.outputs.size());
  for (const Program::Value& output : program.outputs)
    shapes.push_back(evaluate(output.shape, sizes));
  return shapes;
}

int64_t flops_of(const Program::Step& step, const Program::Dispatch& dispatch, const Sizes& sizes) {
  if (dispatch.finishes_split || dispatch.prepares) return 0;
  const int64_t flops = sizes(step.flops);
  return flops < 0 ? flops : flops / sizes(dispatch.repeats);  // A count that has wrapped stays so.
}

const Program::Variant& chosen_variant(const Program::Step& step, const Sizes& sizes) {
  const int64_t measure = sizes(step.measure);
  const auto choice =
      std::ranges::find_if(step.choices, [&](const Choice& c) { return measure <= c.up_to; });
  return step.variants[choice->schedule];
}

Layout bind(const Program& program, const Sizes& sizes, const std::vector<bool>& shared) {
  constexpr int64_t kMostRepeats = 1 << 21;
  Layout layout;
  std::vector<bool> unused(program.tensors.size());
  for (const Program::Step& step : program.steps) {
    if (step.copies_alias >= 0 && !shared.empty() && shared[step.copies_alias]) continue;
    const Program::Variant& chosen = chosen_variant(step, sizes);
    for (const Program::Variant& variant : step.variants) {
      if (variant.scratch >= 0) unused[variant.scratch] = &variant != &chosen;
    }
    for (const Program::Dispatch& dispatch : chosen.dispatches) {
      const int64_t repeats = sizes(dispatch.repeats);
      support_only(repeats <= kMostRepeats, step.op, " needs ", repeats,
                   " dispatches for a sequence this long, and may have ", kMostRepeats);
      layout.dispatches.insert(layout.dispatches.end(), repeats,
                               {&step, &dispatch, sizes(dispatch.groups)});
    }
  }

  layout.slot_bytes.resize(program.slots);
  for (const Program::Tensor& tensor : program.tensors) {
    const bool skipped = unused[layout.tensor_bytes.size()];
    const int64_t bytes =
        skipped ? 0 : checked_bytes(tensor, evaluate(tensor.shape, sizes), program.limits);
    layout.tensor_bytes.push_back(bytes);
    if (tensor.place == Program::Tensor::Place::slot) {
      layout.slot_bytes[tensor.number] = std::max(layout.slot_bytes[tensor.number], bytes);
    }
  }
  for (const Shape& flattened : program.flattened) {
    const std::vector<int64_t> shape = evaluate(flattened, sizes);
    support_only(element_count(shape) <= kMaxElements, "the shape ", shape, " has more than ",
                 kMaxElements, " elements");
  }

  layout.parameter_offsets.push_back(0);
  for (const std::vector<Dim>& block : program.parameter_blocks) {
    for (const Dim parameter : block)
      layout.parameters.push_back(static_cast<uint32_t>(sizes(parameter)));
    layout.parameter_offsets.push_back(
        round_up(std::ssize(layout.parameters) * 4, program.limits.offset_alignment));
    layout.parameters.resize(layout.parameter_offsets.back() / 4);
  }
  return layout;
}

}  // namespace reprise
