#include "plan/explain.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace reprise {
namespace {

template <class List>
std::string json_strings(const List& items) {
  std::vector<std::string> quoted;
  quoted.reserve(items.size());
  for (const auto& item : items) quoted.push_back(json_string(cat(item)));
  return cat(quoted);
}

/// The least memory that the intermediates could take, in this order of steps.
int64_t peak_live_bytes(const Program& program, const Layout& layout) {
  std::vector<int64_t> change(program.steps.size() + 1);
  for (size_t i = 0; i < program.tensors.size(); ++i) {
    const Program::Tensor& tensor = program.tensors[i];
    if (tensor.place != Program::Tensor::Place::slot) continue;
    change[tensor.first_step] += layout.tensor_bytes[i];
    change[tensor.last_step + 1] -= layout.tensor_bytes[i];
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

}  // namespace

std::string shapes_text(const Program::Step& step, const Sizes& sizes) {
  std::string text;
  for (const auto& operand : step.operands) {
    text += cat(text.empty() ? "" : " ", &operand == &step.operands.back() ? "-> " : "",
                operand.first, evaluate(operand.second, sizes));
  }
  return text;
}

int64_t bytes_moved(const Layout& layout, const Program::Dispatch& dispatch) {
  int64_t bytes = 0;
  for (const Program::Binding& binding : dispatch.bindings) {
    if (binding.segment == 0) bytes += layout.tensor_bytes[binding.tensor];
  }
  return bytes;
}

std::string explain(const Program& program, const Sizes& sizes) {
  const Layout layout = bind(program, sizes);
  std::vector<std::string> inputs;
  inputs.reserve(program.inputs.size());
  for (const Program::Value& input : program.inputs) inputs.push_back(cat(input.type, input.shape));
  std::vector<std::string> dispatches;
  dispatches.reserve(layout.dispatches.size());
  for (const auto& [step, dispatch, groups] : layout.dispatches) {
    dispatches.push_back(cat(R"({"kernel":)", json_string(dispatch->kernel), R"(,"variant":)",
                             json_string(dispatch->variant), R"(,"op":)", json_string(step->op),
                             R"(,"nodes":)", json_strings(step->nodes), R"(,"shapes":)",
                             json_string(shapes_text(*step, sizes)), R"(,"flops":)",
                             dispatch->finishes_split ? 0 : sizes(step->flops), R"(,"bytes":)",
                             bytes_moved(layout, *dispatch), R"(,"groups":)", groups,
                             R"(,"finishes_split":)", dispatch->finishes_split, R"(,"shader":)",
                             json_string(program.shaders[dispatch->shader].text), '}'));
  }
  return cat(R"({"kind":"program","inputs":)", json_strings(inputs), R"(,"guards":)",
             json_strings(program.symbols->guards()), R"(,"notes":)", json_strings(program.notes),
             R"(,"slot_bytes":)", std::reduce(layout.slot_bytes.begin(), layout.slot_bytes.end()),
             R"(,"peak_live_bytes":)", peak_live_bytes(program, layout), R"(,"ir":)",
             json_string(program.ir), R"(,"dispatches":)", dispatches, "}\n");
}

}  // namespace reprise
