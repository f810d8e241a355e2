#include "plan/explain.h"

#include <algorithm>
#include <numeric>

#include "base/json.h"
#include "base/text.h"

namespace reprise {
namespace {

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

int64_t bytes_moved(const Layout& layout, const Program::Dispatch& dispatch, const Sizes& sizes) {
  int64_t bytes = 0;
  for (const Program::Binding& binding : dispatch.bindings) {
    if (binding.segment == 0) bytes += layout.tensor_bytes[binding.tensor];
  }
  return bytes / sizes(dispatch.repeats);
}

std::string explain(const Program& program, const Sizes& sizes) {
  const Layout layout = bind(program, sizes);
  Json inputs = Json::array();
  for (const Program::Value& input : program.inputs) inputs.push_back(cat(input.type, input.shape));
  Json guards = Json::array();
  for (const auto& guard : program.symbols->guards()) guards.push_back(cat(guard));
  Json dispatches = Json::array();
  for (const auto& [step, dispatch, groups] : layout.dispatches) {
    dispatches.push_back({{"kernel", dispatch->kernel},
                          {"variant", dispatch->variant},
                          {"op", step->op},
                          {"nodes", step->nodes},
                          {"shapes", shapes_text(*step, sizes)},
                          {"flops", flops_of(*step, *dispatch, sizes)},
                          {"bytes", bytes_moved(layout, *dispatch, sizes)},
                          {"groups", groups},
                          {"finishes_split", dispatch->finishes_split},
                          {"shader", program.shaders[dispatch->shader].listing}});
  }
  return json_text({{"kind", "program"},
                    {"inputs", std::move(inputs)},
                    {"guards", std::move(guards)},
                    {"notes", program.notes},
                    {"slot_bytes", std::reduce(layout.slot_bytes.begin(), layout.slot_bytes.end())},
                    {"peak_live_bytes", peak_live_bytes(program, layout)},
                    {"ir", program.ir},
                    {"dispatches", std::move(dispatches)}}) +
         '\n';
}

}  // namespace reprise
