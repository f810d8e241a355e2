#include "device/hazards.h"

#include <algorithm>

namespace reprise {

bool Hazards::add(std::span<const Use> uses) {
  const bool waits = std::ranges::any_of(uses, [&](const Use& use) {
    return std::ranges::any_of(since_barrier_[use.buffer], [&](const Use& earlier) {
      return (use.writes || earlier.writes) && use.offset < earlier.offset + earlier.size &&
             earlier.offset < use.offset + use.size;
    });
  });
  if (waits) clear();
  for (const Use& use : uses) since_barrier_[use.buffer].push_back(use);
  return waits;
}

}  // namespace reprise
