// WebGPU cannot bind one buffer both read-only and writable in a dispatch, so a slot is a whole
// buffer and not a range of one. The assignment follows lifetimes alone, and so holds for any size.
#include <algorithm>
#include <map>

#include "plan/program.h"

namespace reprise {

void assign_slots(Program& program) {
  std::vector<std::vector<Program::Tensor*>> born(program.steps.size());
  std::vector<std::vector<Program::Tensor*>> dying(program.steps.size());
  for (Program::Tensor& tensor : program.tensors) {
    if (tensor.place != Program::Tensor::Place::slot) continue;
    born[tensor.first_step].push_back(&tensor);
    dying[tensor.last_step].push_back(&tensor);
  }
  std::vector<int64_t> slot_bits;
  std::multimap<int64_t, int> free;
  for (size_t step = 0; step < program.steps.size(); ++step) {
    for (Program::Tensor* tensor : born[step]) {
      const int64_t bits = element_count(hints(tensor->shape)) * tensor->element_bits;
      // The smallest free slot that is large enough, or else the one that has to grow least.
      auto slot = free.lower_bound(bits);
      if (slot == free.end() && !free.empty()) --slot;
      if (slot == free.end()) {
        tensor->number = static_cast<int>(slot_bits.size());
        slot_bits.push_back(bits);
      } else {
        tensor->number = slot->second;
        slot_bits[slot->second] = std::max(slot->first, bits);
        free.erase(slot);
      }
    }
    for (const Program::Tensor* tensor : dying[step])
      free.emplace(slot_bits[tensor->number], tensor->number);
  }
  program.slots = static_cast<int>(slot_bits.size());
}

}  // namespace reprise
