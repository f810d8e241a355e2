#include "trace/profile.h"

#include "base/text.h"
#include "trace/delivery.h"

namespace reprise {

void Profile::add(KernelTimes submit) {
  const std::lock_guard lock(mutex_);
  submits_.push_back(std::move(submit));
}

void Profile::finish(const std::function<void(const ProfileEvent&)>& take) {
  flush_deliveries();
  const std::lock_guard lock(mutex_);
  for (const KernelTimes& submit : submits_) {
    for (size_t i = 0; i < submit.times.size(); ++i) {
      const KernelInfo& kernel = (*submit.kernels)[i];
      // Both ends are rounded the same way, so that neighbours never overlap.
      const int64_t start = (submit.times[i].start - origin_) / 1000;
      const int64_t end = (submit.times[i].end - origin_) / 1000;
      const std::string node = kernel.nodes.empty() ? "" : kernel.nodes[0];
      take({cat(node, '&', kernel.op, '&', kernel.kernel),
            start,
            end - start,
            {{"shapes", kernel.shapes},
             {"variant", kernel.variant},
             {"product", kernel.product},
             {"nodes", kernel.nodes_json()},
             {"session", cat(submit.run.session)},
             {"run", cat(submit.run.number)},
             {"graph_id", submit.run.graph_id ? cat(*submit.run.graph_id) : ""},
             {"replayed", cat(submit.replayed)},
             {"flops", cat(kernel.flops)},
             {"bytes", cat(kernel.bytes)},
             {"duration_ns", cat(submit.times[i].length())}}});
    }
  }
  submits_ = {};
}

}  // namespace reprise
