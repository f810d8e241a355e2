// Depthwise convolution: each invocation sums the taps of four channels, for neighbouring places.
#include "base/error.h"
#include "kernels/codegen/emitter.h"

namespace reprise {
namespace {

/// Neighbours share most of their loads, which pays once there is work enough for every core. The
/// larger the window, the more they share.
int places_for(const Job& job, int64_t taps) {
  constexpr int64_t kMostProducts = 7 * 49;  // for one channel, since the code is unrolled
  const Dim count = job.root->count();
  const int64_t enough = job.target.device.saturation().stencil_outputs;
  const int most = taps > 9 && job.target.device.unroll ? 7 : 2;
  for (int places = most; places > 1; --places) {
    const bool plenty =
        !count.is_constant() || count.hint() * (taps > 9 ? 8 : 2) >= enough * places;
    if (plenty && places * taps <= kMostProducts && provably_multiple(job.root->dim(-2), places))
      return places;
  }
  return 1;
}

}  // namespace

Kernel stencil_kernel(const Job& job) {
  const Tensor windows = job.anchor[prim::Stencil::kWindows];
  const Tensor weights = job.anchor[prim::Stencil::kWeights];
  const Shape& shape = job.root->shape;
  const int64_t taps = windows->dim(-1).constant();
  const int channels = provably_multiple(shape.back(), 4) ? 4 : 1;
  const int places = places_for(job, taps);

  Shape blocks = shape;
  blocks.back() = blocks.back() / channels;
  blocks[shape.size() - 2] = blocks[shape.size() - 2] / places;
  Emitter e(job, 128);
  const Index block = unflatten(e.invocation(product(blocks)), blocks);
  std::vector<MaskedIndex> columns(channels);
  for (int channel = 0; channel < channels; ++channel)
    columns[channel].index = block.back() * channels + channel;
  std::vector<Index> rows(places, part(block, 0, -1));
  for (int place = 0; place < places; ++place)
    rows[place].back() = rows[place].back() * places + place;
  std::vector sums(places, std::vector<Value>(channels, 0.0));
  // Tap by tap, so that a load is done with after one row of the window.
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int place = 0; place < places; ++place) {
      for (int channel = 0; channel < channels; ++channel) {
        const Index index = joined(rows[place], {columns[channel].index, tap});
        const Value sample = e.read(windows, index).low;
        sums[place][channel] = fma(sample, e.read(weights, index).low, sums[place][channel]);
      }
    }
  }
  for (int place = 0; place < places; ++place) e.write(rows[place], columns, sums[place]);
  return {.schedules = {{{e.launch("stencil", cat(places, 'x', channels), 0.25)}}},
          .flops = product(shape) * 2 * taps};
}

}  // namespace reprise
