#include "runtime/session.h"

#include "base/error.h"
#include "base/platform.h"

namespace reprise {
namespace {

uint64_t next_session_id() {
  static std::atomic<uint64_t> last;
  return ++last;
}

}  // namespace

Session::Session(std::shared_ptr<Device> device, const RuntimeOptions& options)
    : options(options),
      id(next_session_id()),
      memory(std::make_shared<Memory>(std::move(device), options.memory_budget)),
      weights(memory),
      graphs(std::make_shared<GraphCache>(id)),
      tracer(id, memory->device(), options.trace) {
  memory->set_owner([weak = std::weak_ptr(graphs)] {
    const auto alive = weak.lock();
    return alive && alive->make_room();
  });
}

Session::~Session() { memory->set_owner(nullptr); }

uint64_t Session::begin_run() {
  constexpr uint64_t kRunsBetweenSweeps = 64;
  const uint64_t number = ++runs;
  if (number % kRunsBetweenSweeps == 0) {
    const bool dropped = graphs->sweep();
    if (memory->sweep() || dropped) return_free_memory();
  }
  return number;
}

Task Run::with_instance(const ExecutablePtr& executable,
                        const std::function<Task(Instance&)>& use) {
  if (!graph_) {
    graph_ = !graph_id_              ? session_.graphs->unnamed(executable)
             : graph_id_ == kNoGraph ? std::make_shared<CapturedGraph>()
                                     : session_.graphs->named(*graph_id_);
  }
  std::unique_ptr<Instance> instance = graph_->lease(*executable);
  if (!instance)
    instance = std::make_unique<Instance>(executable, session_.memory, session_.options);
  try {
    co_await use(*instance);
  } catch (const Error& error) {
    // Bad input leaves an Instance as it was. After any other failure its memory is better given
    // up.
    if (error.fault() == Fault::invalid) graph_->give_back(std::move(instance));
    throw;
  }
  graph_->give_back(std::move(instance));
}

}  // namespace reprise
