#include "provider/profiler.h"

#include "provider/workarounds.h"

namespace reprise {
namespace {

/// A node's event starts on the thread that then computes it. Nothing else ties a profiler to a
/// run.
thread_local std::weak_ptr<Profile> started_here;

/// ONNX Runtime quotes every argument but one that starts with a bracket or a brace.
void add_event(OrtProfilingEventsContainer* container, const ProfileEvent& event) {
  // Microsoft's provider has its kernels on this track too.
  constexpr int32_t kNoThread = -1;
  std::vector<const char*> keys;
  std::vector<const char*> values;
  for (const auto& [key, value] : event.arguments) {
    keys.push_back(key);
    values.push_back(value.c_str());
  }
  const Owned<OrtProfilingEvent> made(
      get<OrtProfilingEvent*>(ort_ep().CreateProfilingEvent, OrtProfilingEventCategory_API,
                              kNoThread, kNoThread, profile_event_name(event.name).c_str(),
                              event.start_us, event.duration_us, keys.data(), values.data(),
                              keys.size()),
      ort_ep().ReleaseProfilingEvent);
  const OrtProfilingEvent* only = made.get();
  check(ort_ep().ProfilingEventsContainer_AddEvents(container, &only, 1));
}

class Profiler : public OrtEpProfilerImpl {
 public:
  explicit Profiler(uint64_t session) : OrtEpProfilerImpl{kHeaderVersion}, session_(session) {
    Release = [](OrtEpProfilerImpl* self) noexcept { delete static_cast<Profiler*>(self); };
    StartProfiling = [](OrtEpProfilerImpl* base, int64_t elapsed) noexcept {
      return guarded([&] {
        auto& self = *static_cast<Profiler*>(base);
        self.exchange(std::make_shared<Profile>(self.session_, host_time() - elapsed));
      });
    };
    StartEvent = [](OrtEpProfilerImpl* base, uint64_t) noexcept -> OrtStatus* {
      auto& self = *static_cast<Profiler*>(base);
      const std::lock_guard lock(self.mutex_);
      started_here = self.profile_;
      return nullptr;
    };
    StopEvent = [](OrtEpProfilerImpl*, uint64_t, const OrtProfilingEvent*) noexcept -> OrtStatus* {
      started_here.reset();
      return nullptr;
    };
    EndProfiling = [](OrtEpProfilerImpl* self, OrtProfilingEventsContainer* events) noexcept {
      return guarded([&] {
        if (const auto profile = static_cast<Profiler*>(self)->exchange(nullptr))
          profile->finish([&](const ProfileEvent& event) { add_event(events, event); });
      });
    };
  }

 private:
  std::shared_ptr<Profile> exchange(std::shared_ptr<Profile> profile) {
    const std::lock_guard lock(mutex_);
    profile_.swap(profile);
    return profile;
  }

  uint64_t session_;
  std::mutex mutex_;
  std::shared_ptr<Profile> profile_;
};

}  // namespace

OrtEpProfilerImpl* make_profiler(uint64_t session) { return new Profiler(session); }

std::shared_ptr<Profile> current_profile(uint64_t session) {
  std::shared_ptr<Profile> profile = started_here.lock();
  return profile && profile->session() == session ? profile : nullptr;
}

}  // namespace reprise
