// Depthwise convolution: each invocation sums the taps of four channels, for neighbouring places.
#include "base/error.h"
#include "kernels/codegen/emitter.h"

namespace reprise {

Kernel stencil_kernel(const Job& job) {
  const Tensor windows = job.anchor[prim::Stencil::kWindows];
  const Tensor weights = job.anchor[prim::Stencil::kWeights];
  const Shape& shape = job.root->shape;
  const int64_t taps = windows->dim(-1).constant();
  const int channels = provably_multiple(shape.back(), 4) ? 4 : 1;
  // Neighbours share most of their loads, which pays once there is work enough for every core.
  const Dim count = product(shape);
  const bool plenty =
      !count.is_constant() || count.hint() >= job.target.device.saturation().stencil_outputs;
  const int places = plenty && taps <= 25 && provably_multiple(shape[shape.size() - 2], 2) ? 2 : 1;

  Shape blocks = shape;
  blocks.back() = blocks.back() / channels;
  blocks[shape.size() - 2] = blocks[shape.size() - 2] / places;
  Emitter e(job, 128);
  const Index block = unflatten(e.invocation(product(blocks)), blocks);
  for (int place = 0; place < places; ++place) {
    Index row = part(block, 0, -1);
    row.back() = row.back() * places + place;
    std::vector<MaskedIndex> columns(channels);
    std::vector<Value> sums(channels, 0.0);
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int channel = 0; channel < channels; ++channel) {
        columns[channel].index = block.back() * channels + channel;
        const Index index = joined(row, {columns[channel].index, tap});
        const Value sample = e.read(windows, index).low;
        sums[channel] = fma(sample, e.read(weights, index).low, sums[channel]);
      }
    }
    e.write(row, columns, sums);
  }
  return {.schedules = {{{e.launch("stencil", cat(places, 'x', channels), 0.25)}}},
          .flops = count * 2 * taps};
}

}  // namespace reprise
