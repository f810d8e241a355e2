#include "ir/constants.h"

namespace reprise {

WeightPtr as_weight(Tensor x) {
  constexpr size_t kLongest = 16;
  std::vector<Tensor> views;
  for (; (x->is(Primitive::reshape) || x->is(Primitive::transpose)) && views.size() < kLongest;
       x = x->inputs[0]) {
    views.push_back(x);
  }
  if (!x->is(Primitive::constant) || bits(x->type) < 8) return nullptr;
  WeightPtr weight = x->weight();
  for (auto step = views.rbegin(); step != views.rend(); ++step) {
    if (!is_static((*step)->shape)) return nullptr;
    weight = (*step)->is(Primitive::reshape)
                 ? reshaped(weight, hints((*step)->shape))
                 : transposed(weight, (*step)->as<prim::Transpose>().order);
  }
  return weight;
}

}  // namespace reprise
