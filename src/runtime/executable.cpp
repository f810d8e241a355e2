#include "runtime/executable.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/parallel.h"
#include "base/platform.h"
#include "device/exit.h"
#include "plan/layout.h"

namespace reprise {
namespace {

std::vector<int> shaders_for(const Program& program, const Sizes& sizes) {
  std::set<int> shaders;
  for (const Program::Step& step : program.steps) {
    for (const Program::Dispatch& dispatch : chosen_variant(step, sizes).dispatches)
      shaders.insert(dispatch.shader);
  }
  return {shaders.begin(), shaders.end()};
}

}  // namespace

Executable::Executable(Program compiled, const Sizes* sizes, const std::shared_ptr<Device>& device,
                       WeightStore& store, bool checked)
    : program(std::move(compiled)),
      pipelines(std::make_shared<PipelineSet>(device, program.shaders, checked)),
      may_block(device->may_block()) {
  std::vector<int> needed(program.shaders.size());
  std::iota(needed.begin(), needed.end(), 0);
  if (sizes != nullptr) needed = shaders_for(program, *sizes);
  // The longest jobs go first. A driver's compiler holds tens of megabytes on each thread.
  constexpr size_t kMostThreads = 8;
  std::ranges::stable_sort(needed, std::greater(),
                           [&](int shader) { return program.shaders[shader].code.size(); });
  parallel_for(
      needed.size() + 1,
      [&, owner = std::this_thread::get_id()](size_t job) {
        stop_if_exiting(owner);
        if (job == 0) {
          weights = store.buffers(program.weights);
        } else {
          pipelines->build(needed[job - 1]);
        }
      },
      kMostThreads);
  device->save_pipelines(false);
  if (!kIsWeb && may_block) pipelines->defer_rest();
}

Task Executable::require_pipelines(const Sizes& sizes) const {
  if (may_block && pipelines->is_complete()) co_return;
  const std::vector<int> needed = shaders_for(program, sizes);
  pipelines->require(needed);
  for (const int shader : needed) co_await Wait((*pipelines)[shader]->compiled());
}

}  // namespace reprise
