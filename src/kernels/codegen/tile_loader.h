// Copies a tile of an operand from device memory to workgroup memory, by way of registers.
#pragma once

#include <functional>
#include <vector>

#include "shader/builder.h"

namespace reprise {

/// The workgroup shares out `lines` of `width` vec4s. Fetching and storing are separate steps, so
/// that a kernel can do other work while the loads are on their way.
struct TileLoader {
  using Source = std::function<shader::Vec4(shader::Value line, shader::Value vec4)>;

  /// The `run` vec4s from `run * piece`.
  using RunSource =
      std::function<std::vector<shader::Vec4>(shader::Value line, shader::Value piece)>;

  /// Which vec4s an invocation takes.
  enum class Order : uint8_t {
    linear,    ///< they are dealt out in turn
    strided,   ///< the same ones, but its column is worked out once
    swizzled,  ///< neighbours take short lines that are far enough apart to be in different banks
  };

  int lines;
  int width;
  int pitch;  ///< from one line to the next in workgroup memory
  Order order;
  /// How many neighbouring vec4s an invocation takes, if they come of one load. With more than one
  /// the order is not used, and the runs are a multiple of the invocations.
  int run = 1;

  /// This invocation's share.
  std::vector<shader::Vec4> fetch(shader::Builder& k, const Source& source) const;
  std::vector<shader::Vec4> fetch_runs(shader::Builder& k, const RunSource& source) const;
  void store(shader::Builder& k, const shader::Array& memory, shader::Value start,
             const std::vector<shader::Vec4>& fetched) const;
  /// Both at once, in a loop, so that one vec4 at a time is in registers.
  void copy(shader::Builder& k, const shader::Array& memory, const Source& source) const;
};

/// The longest `run` up to `wanted` that `threads` invocations can share `tile` in.
int longest_run(const TileLoader& tile, int threads, int wanted);

}  // namespace reprise
