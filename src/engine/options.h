// The provider's options. docs/options.md describes them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/tuning.h"
#include "runtime/frame_capture.h"
#include "runtime/session.h"

namespace reprise {

struct Options {
  std::string backend;
  std::optional<size_t> device_id;
  bool low_power = false;
  bool keeps_warm = false;
  bool graph_capture = false;
  std::set<std::string> cpu_nodes;
  int64_t binding_bytes = INT64_MAX;
  int storage_bindings = INT32_MAX;
  int64_t second_rotary_table = 0;  ///< the row at which it starts, if there is one
  int64_t chunk_tokens = 2048;      ///< see `Compilation`
  std::optional<Limits> limits;     ///< instead of the device's
  bool rounds_operands = false;     ///< see `Target`
  bool narrows = false;             ///< see `CompileOptions`
  bool ieee = false;                ///< f32 is multiplied as it is: neither as bf16x3 nor as bytes
  bool fuse = true;
  const DeviceDescription* tuned_as = nullptr;  ///< instead of the device's own
  bool tuning_file = true;
  bool program_cache = true;
  std::vector<Winner> winners;  ///< from that file
  std::optional<Tile> tile;
  std::string explain_file;
  RuntimeOptions runtime;
  FrameOptions frames;
  std::vector<std::string> without_effect;  ///< the names of those given that mean nothing here
};

/// Fails on an unknown name, with the nearest known one, and on a bad value, with the allowed ones.
Options parse_options(const std::map<std::string, std::string>& given);

/// What the compiler may assume of a device under these options.
Target target_for(const Options& options, const Device& device);

}  // namespace reprise
