// The sliding windows that convolution and pooling share.
#pragma once

#include "ops/context.h"

namespace reprise {

/// One value for each spatial axis in every member.
struct Window {
  /// Reads strides, dilations, pads, auto_pad and ceil_mode.
  Window(const Context& c, const Shape& input, Shape kernel);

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
  Shape overhang;  ///< how far the last window reaches past `after`, under ceil_mode
  Shape output;
};

}  // namespace reprise
