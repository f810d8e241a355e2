// The one stream of timings that the profile and the verbose log are made from.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace reprise {

/// What a dispatch does. It is made once for a set of sizes, and each replay adds only its times.
struct KernelInfo {
  std::string op;
  std::string kernel;
  std::string variant;
  std::vector<std::string> nodes;
  std::string shapes;
  int64_t flops = 0;
  int64_t bytes = 0;
  std::string product;  ///< see `product_name`; empty unless a tile computes it

  std::string nodes_json() const;
};
using KernelList = std::shared_ptr<const std::vector<KernelInfo>>;

struct RunInfo {
  uint64_t session = 0;
  std::optional<int> graph_id;
  uint64_t number = 0;  ///< within the session, from 1
};

/// The dispatches of one submit.
struct KernelTimes {
  RunInfo run;
  bool replayed = false;
  KernelList kernels;
  std::vector<Interval> times;  ///< one for each kernel, on the host's clock
};

}  // namespace reprise
