// The small typed program that a kernel builds and that a printer turns into a shader language.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/capabilities.h"

namespace reprise::shader {

/// f16 occurs only in memory: it is f32 once loaded. A matrix belongs to a whole subgroup, and has
/// the shape that the program's matrix unit gives it.
enum class Type : uint8_t { boolean, u32, i32, f32, f16, left_matrix, right_matrix, sum_matrix };

enum class Op : uint8_t {
  // Values that depend on their operands alone.
  literal,
  local_index,
  group_index,
  unknown_zero,  ///< a u32 that is zero, which no compiler can know
  parameter,
  add,
  subtract,
  multiply,
  divide,
  remainder,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  equal,
  less,
  less_equal,
  negate,
  invert,
  min,
  max,
  fma,
  abs,
  exp,
  exp2,
  log,
  log2,
  sqrt,
  floor,
  ceil,
  round,
  trunc,
  from_half,  ///< the f32 of the low 16 bits
  to_half,
  pack_halves,        ///< two f32s as the f16s of one word, the first low
  fma_halves,         ///< of the two f16s in each of three words, rounded once
  multiply_matrices,  ///< left times right, plus sums
  dot_bytes,          ///< the sum of the products of the four signed bytes of two u32s, as a u32
  select,             ///< condition, if true, if false
  convert,
  bitcast,
  component,  ///< of a load_vec4

  // Values that depend on when they are taken.
  load,
  load_vec4,    ///< four elements, from four times the index
  load_matrix,  ///< first vec4, vec4s from line to line, whether lines are columns
  read,
  shuffle_xor,  ///< the value of the invocation whose local index differs by these bits

  // Statements.
  variable,
  assign,
  store,
  store_vec4,
  store_matrix,  ///< as `load_matrix`, then the matrix
  when,
  loop,  ///< begin, end and step; it is also its own counter
  end,
  leave,  ///< the innermost loop
  barrier,
  subgroup_barrier,
  stop,
};

inline bool is_pure(Op op) { return op < Op::load; }
inline bool is_statement(Op op) { return op >= Op::variable; }

struct Instruction {
  Op op = Op::literal;
  Type type = Type::u32;
  std::array<int, 5> operands{-1, -1, -1, -1, -1};  ///< earlier instructions
  uint32_t number = 0;  ///< a literal's bits, or which array, parameter or component
  bool operator==(const Instruction&) const = default;
};

enum class Access : uint8_t { read, write, shared };

/// An array in a buffer or in workgroup memory.
struct Declaration {
  Access access;
  Type type;
  std::string name;    ///< an identifier of the kernel's own, never a user's text
  int64_t length = 0;  ///< of shared memory
};

/// The bindings are the parameters, if there are any, then each declaration that is not shared, in
/// order.
struct Module {
  int threads = 1;
  int parameters = 0;    ///< u32 each
  int first_group = -1;  ///< the parameter, if any, that is added to `group_index`
  int subgroup = 0;      ///< its size, if consecutive local indices have to make up a subgroup
  MatrixUnit matrix;     ///< if it uses one
  MatrixType matrix_type = MatrixType::f16;
  bool rounds_halves = false;   ///< it relies on `Limits::rounds_halves`
  bool keeps_specials = false;  ///< it asks for `Limits::keeps_specials`
  std::vector<Declaration> declarations;
  std::vector<Instruction> instructions;
  std::vector<const char*> names;  ///< for each instruction, a name for readers, or null
};

/// A printed module, with what a device needs to bind it.
struct Source {
  std::string code;    ///< text, or the bytes of SPIR-V
  std::string suffix;  ///< of a file that holds such code
  bool has_parameters = false;
  std::vector<Access> bindings;
  int threads = 1;
  int subgroup = 0;     ///< the size that subgroups must have, if it matters
  std::string kernel;   ///< the name and variant of a kernel that it is the code of
  std::string listing;  ///< the same for a reader, if that is asked for
};

Source source_of(const Module& module, std::string code, const char* suffix);

using Printer = Source (*)(const Module&);

Source print_wgsl(const Module& module);
Source print_spirv(const Module& module);
/// For readers of what `print_spirv` gives.
Source print_glsl(const Module& module);
Source print_opencl(const Module& module);

}  // namespace reprise::shader
