#include "kernels/gemm/mainloop.h"

namespace reprise {

void Mainloop::emit(Emitter& e, const TilePlace& place) const {
  const auto stage = [&](Value step) {
    return stages == 1 ? Value(0) : (step - place.begin) % stages;
  };
  const auto barrier_if = [&](Wait here) {
    if (wait == here) e.k.barrier();
  };
  store(fetch(e.at.index(place.begin, place.steps)), 0);
  barrier_if(Wait::before_prefetch);
  const auto steps = [&](Value begin, Value end) {
    e.k.loop("step", begin, end, 1, [&](Value step) {
      const Dim next = e.at.index(step, place.steps);
      e.k.start_loads([&] { fetch(next); });
      barrier_if(Wait::after_prefetch);
      multiply(stage(step - 1));
      if (stages == 1) e.k.barrier();
      const Value next_stage = stage(step);
      store(fetch(next), next_stage);
      barrier_if(Wait::before_prefetch);
    });
  };
  if (period > 0) {
    e.k.loop("first_step", place.begin + 1, place.end, period, [&](Value first) {
      steps(first, min(first + period, place.end));
      promote();
    });
  } else if (place.has_several_steps) {
    steps(place.begin + 1, place.end);
  }
  barrier_if(Wait::after_prefetch);
  multiply(stage(place.end - 1));
}

}  // namespace reprise
