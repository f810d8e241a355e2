// The operations on values, in SPIR-V. Where that leaves a result open and WGSL does not, they give
// WGSL's.
#pragma once

#include "shader/spirv/globals.h"

namespace reprise::shader::spirv {

class Arithmetic {
 public:
  Arithmetic(Writer& out, Globals& globals, const Module& module)
      : out_(out), globals_(globals), module_(module) {}

  /// An operation from `add` to `component`, whose operands have these ids.
  Id compute(const Instruction& in, Words operands);

 private:
  Id call(uint32_t function, Id type, const Words& operands);
  Id elementary(const Instruction& in, Words operands);
  Id converted(Id value, Type from, Type to);

  Writer& out_;
  Globals& globals_;
  const Module& module_;
};

}  // namespace reprise::shader::spirv
