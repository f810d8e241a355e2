// Rearrangements of blocks and sequences, and OneHot.
#include "ops/compose.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// Whether, within the channels, the position in the block varies slowest.
bool block_comes_first(Context& c) { return c.choice("mode", "DCR", {"DCR", "CRD"}) == "DCR"; }

int64_t block_size(Context& c) {
  const int64_t size = c.integer("blocksize");
  require(size > 0 && size <= INT32_MAX, "the block size ", size, " is out of range");
  return size;
}

Dim divided(Context& c, int axis, int64_t divisor) {
  const Dim size = c[0]->dim(axis);
  require(c.symbols().equal(size % divisor, 0), "axis ", axis, " is not a multiple of ", divisor);
  return size / divisor;
}

Tensor depth_to_space(Context& c) {
  const bool first = block_comes_first(c);
  const int64_t block = block_size(c);
  const Tensor x = c[0];
  require_rank(x, 4, 4);
  const Dim channels = divided(c, 1, block * block);
  const Shape shape{x->dim(0), channels, x->dim(2) * block, x->dim(3) * block};
  const Index at = axis_variables(c.symbols(), shape);
  const Dim within = at[2] % block * block + at[3] % block;
  const Dim channel = first ? within * channels + at[1] : at[1] * (block * block) + within;
  return view(x, shape, {at[0], channel, at[2] / block, at[3] / block});
}

Tensor space_to_depth(Context& c) {
  const bool first = block_comes_first(c);
  const int64_t block = block_size(c);
  const Tensor x = c[0];
  require_rank(x, 4, 4);
  const Dim height = divided(c, 2, block);
  const Dim width = divided(c, 3, block);
  const Tensor blocks = reshape(x, {x->dim(0), x->dim(1), height, block, width, block});
  return reshape(
      transpose(blocks, first ? std::vector{0, 3, 5, 1, 2, 4} : std::vector{0, 1, 3, 5, 2, 4}),
      {x->dim(0), x->dim(1) * (block * block), height, width});
}

Tensor center_crop_pad(Context& c) {
  const Tensor x = c[0];
  const Shape wanted = c.dims(1);
  const std::vector<int> axes =
      c.has("axes") ? resolve_axes(c.integers("axes"), x->rank()) : axes_between(0, x->rank());
  require(wanted.size() == axes.size(), "the shape ", hints(wanted),
          " needs one size for each axis");
  Shape before(x->rank(), 0);
  Shape after(x->rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = wanted[i] - x->dim(axes[i]);
    // The odd element is added, or cut, at the end.
    before[axes[i]] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    after[axes[i]] = growth - before[axes[i]];
  }
  return pad(x, before, after, {});
}

Tensor reverse_sequence(Context& c) {
  const int64_t time = c.integer("time_axis", 0);
  const int64_t batch = c.integer("batch_axis", 1);
  support_only((time == 0 || time == 1) && batch == 1 - time,
               "the time and batch axes are not 0 and 1");
  const Tensor x = c[0];
  require_rank(x, 2);
  const auto axis = static_cast<int>(time);
  require(same_shape(c.symbols(), c[1]->shape, {x->dim(1 - axis)}),
          "each sequence needs one length");
  const Tensor lengths = along(c[1], 1 - axis, x->rank());
  const Tensor step = iota(c.graph(), x->shape, axis);
  // A length out of range gives a position out of range, which the gather reports.
  const Tensor source =
      where(less(lengths, 0), lengths, where(less(step, lengths), lengths - 1 - step, step));
  return take_along(x, axis, source, Bounds::natural);
}

Tensor one_hot(Context& c) {
  const Dim depth = c.dim(1);
  require(c.symbols().at_most(1, depth), "the depth ", depth.hint(), " is not positive");
  const int axis = resolve_axis(c.integer("axis", -1), c[0]->rank() + 1);
  Shape shape = c[0]->shape;
  shape.insert(shape.begin() + axis, 1);
  const Tensor given = reshape(cast(c[0], DType::i64), shape);
  const Tensor hot = where(less(given, 0), given + sizes(c.graph(), {}, {depth}), given);
  shape[axis] = depth;
  const auto value = [&](int which) { return reshape(slice(reshape(c[2], {2}), 0, which, 1), {}); };
  return where(equal(hot, iota(c.graph(), shape, axis)), value(1), value(0));
}

}  // namespace

void add_rearrangement_operators(OperatorTable& table) {
  table.add("DepthToSpace", 1, depth_to_space).reads("blocksize mode");
  table.add("SpaceToDepth", 1, space_to_depth).reads("blocksize mode");
  table.add("CenterCropPad", 18, center_crop_pad).reads("axes");
  table.add("ReverseSequence", 10, reverse_sequence).reads("batch_axis time_axis");
  table.add("OneHot", 9, one_hot).reads("axis");
}

}  // namespace reprise
