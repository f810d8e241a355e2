// Every workaround for ONNX Runtime's own behaviour, each with the versions that need it. "All" is
// 1.27 to 1.32, the ones that are tested.
#pragma once

#include <map>
#include <string>

#include "provider/ort.h"

namespace reprise {

/// Before 1.32, a session's allocator is freed through the session's provider, which is gone by
/// then if a tensor outlives the session. So one reference is never given back, which keeps a few
/// hundred bytes of the host's and no device memory.
void pin_allocator(const OrtKernelContext* context, const OrtValue* output);

/// Before 1.31, an event's name is written into the profile's JSON as it is.
std::string profile_event_name(const std::string& name);

/// All go on calling a factory that they have released, to free the sessions and tensors that are
/// left.
void keep_for_ever(const void* object);

/// All add no copies between devices to a model in the .ort format, and do not say that it is one.
bool is_ort_format(const OrtGraph* graph);

/// All give the values of SessionOptions' AddInitializer only to a kernel on the device that holds
/// them. A plugin sees the model's own, in the graph and in a run. These are those weights' names.
class SharedWeights {
 public:
  explicit SharedWeights(const OrtSessionOptions* options);

  bool contains(const std::string& name);

 private:
  float value_ = 0;
  Owned<OrtValue> tensor_;
  Owned<OrtSessionOptions> copy_;
  std::map<std::string, bool> known_;
};

/// All ask whether a graph is captured before a run, and again after one that succeeded. A yes
/// before would make them skip the run's inputs and outputs altogether, and a no after would make
/// them run again. Only the second time do they first ask whether capture is enabled.
namespace capture_query {

/// `session` is 0 where no second question will come: at a run's start, and at the end of one that
/// keeps no graph.
void expect(uint64_t session) noexcept;
void note_asked_if_enabled(uint64_t session) noexcept;
/// True once, if this thread has ended a run of `session` and been asked that since.
bool answer(uint64_t session) noexcept;

}  // namespace capture_query
}  // namespace reprise
