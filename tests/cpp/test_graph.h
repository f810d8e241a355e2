// A Graph with inputs, as lowering would start one.
#pragma once

#include <algorithm>

#include "ir/build.h"
#include "plan/program.h"
#include "support.h"

namespace reprise::test {

class TestGraph : public Graph {
 public:
  TestGraph() : Graph(std::make_shared<GraphInfo>()) {
    info()->operators.push_back({"node", "Test"});
    set_origins({0});
  }

  /// A size that is read from `axis` of the next input.
  Dim dynamic(int64_t hint, int axis = 0) {
    info()->symbol_sources.push_back({static_cast<int>(info()->inputs.size()), axis});
    return symbols().symbol(hint, {0, kMaxElements});
  }

  Tensor input(const Shape& shape, DType type = DType::f32) {
    info()->inputs.emplace_back(type, shape);
    return add({prim::Input{static_cast<int>(info()->inputs.size()) - 1}, type, shape});
  }

  Tensor weight(const std::vector<int64_t>& shape) {
    std::vector<Scalar> values(element_count(shape));
    for (Scalar& value : values) value.real = static_cast<double>(random_.between(-99, 99));
    return constant(*this, weight_of(DType::f32, shape, values));
  }

  Program compiled(const Limits& limits = {}, bool fuse = true) const {
    return compile(*this, {{limits, large_gpu(), shader::print_wgsl}, fuse});
  }

 private:
  Random random_{1};
};

inline int64_t count_of(const Graph& graph, Primitive primitive) {
  return std::ranges::count_if(graph.live_nodes(), [&](Tensor x) { return x->is(primitive); });
}

}  // namespace reprise::test
