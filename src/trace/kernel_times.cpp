#include "trace/kernel_times.h"

#include "base/json.h"

namespace reprise {

std::string KernelInfo::nodes_json() const { return json_text(nodes); }

}  // namespace reprise
