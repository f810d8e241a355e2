// WebGPU cannot bind one buffer both read-only and writable in a dispatch, so a slot is a whole
// buffer and not a range of one. The assignment follows lifetimes alone, and so holds for any size.
#include <algorithm>
#include <map>
#include <numeric>

#include "plan/program.h"

namespace reprise {
namespace {

struct Life {
  Program::Tensor* tensor;
  int64_t bits;
};

struct Assignment {
  std::vector<int> slot_of;  ///< for each life
  std::vector<int64_t> slot_bits;

  int64_t bits() const { return std::reduce(slot_bits.begin(), slot_bits.end()); }
};

/// Takes the fewest slots. `lives` are in order of birth.
Assignment in_order_of_birth(const std::vector<Life>& lives) {
  Assignment result;
  std::multimap<size_t, int> busy;   // by last step
  std::multimap<int64_t, int> free;  // by size
  for (const auto& [tensor, bits] : lives) {
    for (; !busy.empty() && busy.begin()->first < tensor->first_step; busy.erase(busy.begin()))
      free.emplace(result.slot_bits[busy.begin()->second], busy.begin()->second);
    if (free.empty()) {
      free.emplace(0, static_cast<int>(result.slot_bits.size()));
      result.slot_bits.push_back(0);
    }
    // The smallest free slot that is large enough, or else the one that has to grow least.
    auto chosen = free.lower_bound(bits);
    if (chosen == free.end()) --chosen;
    const int slot = free.extract(chosen).mapped();
    result.slot_bits[slot] = std::max(result.slot_bits[slot], bits);
    result.slot_of.push_back(slot);
    busy.emplace(tensor->last_step, slot);
  }
  return result;
}

/// Usually takes fewer bytes, since no slot grows. Its time grows with lives times slots.
Assignment largest_first(const std::vector<Life>& lives) {
  std::vector<size_t> order(lives.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lives[i].bits; });
  Assignment result{std::vector<int>(lives.size())};
  std::vector<std::map<size_t, size_t>> taken;  // for each slot, from last steps to first steps
  for (const size_t i : order) {
    const Program::Tensor& tensor = *lives[i].tensor;
    const auto is_free = [&](const auto& spans) {
      const auto next = spans.lower_bound(tensor.first_step);
      return next == spans.end() || next->second > tensor.last_step;
    };
    const auto slot = std::ranges::find_if(taken, is_free) - taken.begin();
    if (slot == std::ssize(taken)) {
      taken.emplace_back();
      result.slot_bits.push_back(lives[i].bits);
    }
    taken[slot].emplace(tensor.last_step, tensor.first_step);
    result.slot_of[i] = static_cast<int>(slot);
  }
  return result;
}

}  // namespace

void assign_slots(Program& program) {
  constexpr size_t kMostSlotsSearched = 256;
  std::vector<Life> lives;
  for (Program::Tensor& tensor : program.tensors) {
    if (tensor.place == Program::Tensor::Place::slot)
      lives.push_back({&tensor, element_count(hints(tensor.shape)) * tensor.element_bits});
  }
  std::ranges::stable_sort(lives, {}, [](const Life& life) { return life.tensor->first_step; });
  Assignment best = in_order_of_birth(lives);
  if (best.slot_bits.size() <= kMostSlotsSearched) {
    Assignment other = largest_first(lives);
    if (other.bits() < best.bits()) best = std::move(other);
  }
  for (size_t i = 0; i < lives.size(); ++i) lives[i].tensor->number = best.slot_of[i];
  program.slots = static_cast<int>(best.slot_bits.size());
}

}  // namespace reprise
