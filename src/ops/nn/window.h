// The sliding windows that convolution and pooling share.
#pragma once

#include "ops/context.h"

namespace reprise {

/// The attribute `name`: `count` values of at least `least`, which is also their default.
Shape per_axis(const Context& c, const char* name, size_t count, int64_t least);

/// auto_pad, checked, with NOTSET for its default.
std::string padding_mode(const Context& c);

/// One value for each spatial axis in every member.
struct Window {
  /// Whether a window may be larger than the padded input, as the CPU provider lets a pool's be.
  enum class Fit : uint8_t { strict, loose };

  /// Reads strides, dilations, pads, auto_pad and ceil_mode.
  Window(const Context& c, const Shape& input, Shape kernel, Fit fit = Fit::strict);

  /// The part that slides along `axis`, and leaves the other axes of `input` as they are.
  Window along(size_t axis, const Shape& input) const;
  /// `x`, with its channels last, for a kernel that reads each tap from memory. Where windows
  /// overlap much and the channels lie far apart, that is a transposed copy.
  Tensor contiguous(Tensor x) const;
  /// `x`, which is [batch, spatial..., channels], with `value` wherever a window leaves it.
  Tensor padded(Tensor x, Scalar value) const;
  /// The spatial index in the padded input of one tap of one window.
  Index position(const Index& place, const Index& tap) const;
  /// The padded `x` as [batch, output..., channels, taps].
  Tensor taps(Tensor x) const;

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  Shape overhang;  ///< how far the last window reaches past `after`
  Shape output;
};

}  // namespace reprise
