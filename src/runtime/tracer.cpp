#include "runtime/tracer.h"

#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "plan/explain.h"
#include "trace/delivery.h"

namespace reprise {
namespace {

/// Held from a timed submit until its job is posted, so that both happen in one order.
std::mutex submit_order;

std::string tiled_product(const Program::Step& step, const Program::Dispatch& dispatch,
                          const Sizes& sizes) {
  if (dispatch.kernel != "matmul" && dispatch.kernel != "split_sum") return {};
  const auto& [type, shape] = step.operands[prim::MatMul::kLeft.position];
  const std::vector<int64_t> left = evaluate(shape, sizes);
  const size_t batch_axes = left.size() - 2;
  const Dim columns = step.operands[prim::MatMul::kRight.position].second.back();
  return product_name(type, {element_count(std::span(left).first(batch_axes)), left[batch_axes],
                             sizes(columns), left.back()});
}

KernelInfo describe(const Program::Step& step, const Program::Dispatch& dispatch,
                    const Layout& layout, const Sizes& sizes) {
  return {step.op,
          dispatch.kernel,
          dispatch.variant,
          step.nodes,
          shapes_text(step, sizes),
          flops_of(step, dispatch, sizes),
          bytes_moved(layout, dispatch, sizes),
          tiled_product(step, dispatch, sizes)};
}

}  // namespace

KernelList describe_kernels(const Layout& layout, const Submit& submit, const Sizes& sizes) {
  auto kernels = std::make_shared<std::vector<KernelInfo>>();
  kernels->reserve(submit.end - submit.begin);
  for (size_t i = submit.begin; i < submit.end; ++i) {
    const auto& [step, dispatch, groups] = layout.dispatches[i];
    KernelInfo& kernel = kernels->emplace_back(describe(*step, *dispatch, layout, sizes));
    if (submit.slices.count == 0) continue;
    const double share = static_cast<double>(submit.slices.length) /
                         static_cast<double>(dispatch->rounds ? sizes(*dispatch->rounds) : groups);
    for (int64_t* whole : {&kernel.flops, &kernel.bytes})
      *whole = std::llround(static_cast<double>(*whole) * share);
  }
  return kernels;
}

Tracer::Tracer(uint64_t session, std::shared_ptr<Device> device, TraceOptions options)
    : session_(session), device_(std::move(device)), warn_(std::move(options.warn)) {
  shared_->verbose = std::move(options.verbose);
  shared_->synchronous = verbose().is_synchronous();
  if (!options.device_timestamps || !device_->capabilities().limits.timestamps)
    shared_->fall_back("the device has no timestamps");
  verbose().header(session_, device_->capabilities().name);
}

Tracer::~Tracer() {
  if (!used_ && !verbose().shows_anything()) return;
  flush_deliveries();
  try {
    if (used_ && verbose().shows_anything()) tell_of_fallback();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
  }
}

void Tracer::Shared::fall_back(std::string why) {
  const std::lock_guard lock(mutex);
  if (!synchronous.exchange(true)) reason = std::move(why);
}

void Tracer::Shared::deliver(KernelTimes submit, Profile* profile) const {
  verbose.exec(submit);
  if (profile != nullptr) profile->add(std::move(submit));
}

void Tracer::tell_of_fallback() {
  std::unique_lock lock(shared_->mutex);
  const std::string reason = std::exchange(shared_->reason, {});
  lock.unlock();
  if (reason.empty()) return;
  const std::string text =
      cat("falling back to synchronous timing on the host, which is slower: ", reason);
  if (verbose().shows_anything()) {
    verbose().info(session_, text);
  } else if (warn_) {
    warn_(cat("Reprise is ", text));
  }
}

void Tracer::submit(Recording& recording, const std::vector<Command>& commands,
                    const RunTrace& trace, KernelList kernels, bool replayed) {
  used_ = true;
  KernelTimes submit{trace.run, replayed, std::move(kernels)};
  if (!shared_->synchronous && submit_timed(recording, trace, submit)) return;
  tell_of_fallback();
  const std::lock_guard lock(submit_order);
  submit.times = run_one_by_one(commands);
  deliver_in_order([shared = shared_, submit = std::move(submit), profile = trace.profile] {
    shared->deliver(submit, profile.get());
  });
}

bool Tracer::submit_timed(Recording& recording, const RunTrace& trace, const KernelTimes& submit) {
  const std::lock_guard lock(submit_order);
  std::shared_ptr<PendingTimes> pending;
  try {
    pending = recording.submit_timed();
  } catch (const Error& error) {
    device_->check();
    shared_->fall_back(error.what());
    return false;
  }
  std::function<void()> delivery = [shared = shared_, pending, submit = submit,
                                    profile = trace.profile,
                                    inject = trace.inject_failure]() mutable {
    try {
      submit.times = pending->read();
      if (inject) fail(Fault::device, "injected by a run option");
    } catch (const Error& error) {
      shared->fall_back(
          cat("the times of run ", submit.run.number, " were lost (", error.what(), ')'));
      return;
    }
    shared->deliver(std::move(submit), profile.get());
  };
  if (SignalPtr arrived = pending->arrived()) {
    late_.emplace_back(std::move(arrived), std::move(delivery));
  } else {
    post_delivery(std::move(delivery), submit.kernels->size());
  }
  return true;
}

Task Tracer::deliver_late() {
  const auto late = std::exchange(late_, {});
  for (const auto& entry : late) {
    co_await Wait(entry.first);
    entry.second();
  }
}

std::vector<Interval> Tracer::run_one_by_one(const std::vector<Command>& commands) const {
  std::vector<Interval> times;
  bool idle = false;
  for (const Command& command : commands) {
    const bool is_kernel = std::holds_alternative<DispatchCommand>(command);
    const std::unique_ptr<Recording> alone = device_->record({command});
    alone->prepare();
    if (is_kernel && !idle) device_->finish();
    const int64_t start = host_time();
    alone->submit();
    idle = is_kernel;
    if (!is_kernel) continue;
    device_->finish();
    times.push_back({start, host_time()});
  }
  return times;
}

void Tracer::explain_exact_guards(const Program& program, std::vector<int64_t> symbols) const {
  const auto tell = [&](const std::string& what) {
    explain(cat("a program is guarded on the exact value of ", what,
                ", so any other value compiles another"));
  };
  // An element can also be pinned by its range, which only trying its neighbours shows.
  std::set<std::string> told;
  for (size_t i = 0; i < symbols.size(); ++i) {
    const SymbolSource& source = program.symbol_sources[i];
    if (!source.is_element) continue;
    const int64_t value = symbols[i];
    const auto failure_at = [&](int64_t step) {
      symbols[i] = static_cast<int64_t>(static_cast<uint64_t>(value) + step);
      return Sizes(*program.symbols, symbols).failed_guard();
    };
    const auto below = failure_at(-1);
    if (below && below == failure_at(1) && told.insert(*below).second)
      tell(cat("element ", source.position, " of its input ", source.input, " (", *below, ')'));
    symbols[i] = value;
  }
  for (const Guard& guard : program.symbols->guards()) {
    const bool exact = guard.relation == Guard::Relation::equal &&
                       (guard.a.is_constant() || guard.b.is_constant());
    if (exact && !told.contains(to_string(guard))) tell(cat("a size (", guard, ')'));
  }
}

void Tracer::compiled(const Executable& executable, const std::vector<int64_t>& symbols,
                      const RunInfo& run) const {
  const Program& program = executable.program;
  if (verbose().shows_dispatch()) {
    for (const std::string& note : program.notes) explain(note);
    explain_exact_guards(program, symbols);
  }
  if (!verbose().shows_create()) return;
  const Sizes sizes(*program.symbols, symbols);
  const Layout layout = bind(program, sizes);
  std::vector<bool> seen(program.shaders.size());
  for (const Program::Step& step : program.steps) {
    for (const Program::Variant& variant : step.variants) {
      for (const Program::Dispatch& dispatch : variant.dispatches) {
        // Every user of a shader but the first gets it for nothing.
        const auto& [cached, time] = executable.pipelines->creation(dispatch.shader);
        const bool again = seen[dispatch.shader];
        seen[dispatch.shader] = true;
        verbose().create(run, describe(step, dispatch, layout, sizes), cached || again,
                         again ? Interval{time.end, time.end} : time);
      }
    }
  }
}

}  // namespace reprise
