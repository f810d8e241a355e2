#include "trace/kernel_times.h"

#include <algorithm>

#include "base/text.h"

namespace reprise {

std::string KernelInfo::nodes_json() const {
  std::vector<std::string> quoted(nodes.size());
  std::ranges::transform(nodes, quoted.begin(), json_string);
  return cat(quoted);
}

}  // namespace reprise
