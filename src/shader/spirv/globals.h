// What a module declares in SPIR-V: its types, memory, built-in inputs and entry point.
#pragma once

#include "shader/liveness.h"
#include "shader/spirv/writer.h"

namespace reprise::shader::spirv {

class Globals {
 public:
  Globals(Writer& out, const Module& module, const Usage& usage);

  Id type(Type type, uint32_t lanes = 1);
  /// The type of the elements of the module's matrix operands.
  Id matrix_element();
  Id pointer(spv::StorageClass storage, Id to);
  Id literal(Type type, uint32_t bits);
  Id number(uint32_t value) { return literal(Type::u32, value); }
  /// The set of instructions GLSL.std.450.
  Id functions() const { return functions_; }

  /// These load a u32. With an `axis`, the built-in is a vector.
  Id built_in(spv::BuiltIn name, int axis = -1);
  Id parameter(uint32_t number);

  /// The address of an element of type `element`, which `indices` pick from a declaration.
  Id address(uint32_t declaration, Id element, const Words& indices);
  /// The memory operands of a load or store.
  Words access(uint32_t declaration, bool writes);

  void declare_entry(Id function);

 private:
  Id variable(spv::StorageClass storage, Id type);
  Id bind(spv::StorageClass storage, Id array, uint32_t stride);
  Id declare(const Declaration& memory, uint32_t lanes);

  Writer& out_;
  const Module& module_;
  Id functions_ = out_.new_id();
  Id parameters_ = 0;
  uint32_t bindings_ = 0;
  Words arrays_;  ///< for each declaration
  Words variables_;
  std::map<spv::BuiltIn, Id> built_ins_;
};

}  // namespace reprise::shader::spirv
