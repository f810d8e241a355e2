// The weights that the caller has replaced with SessionOptions' AddInitializer.
//
// ONNX Runtime gives the caller's values only to a kernel on the device that holds them. A plugin
// sees the model's own, in the graph and in a run.
#pragma once

#include <map>
#include <string>

#include "provider/ort.h"

namespace reprise {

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

}  // namespace reprise
