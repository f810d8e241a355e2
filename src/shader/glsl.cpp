// The printer of Vulkan's GLSL, which shows a reader what the SPIR-V of a module does.
#include <algorithm>
#include <bit>
#include <cmath>

#include "shader/printer.h"

namespace reprise::shader {
namespace {

const char* name_of(Type type) {
  constexpr std::array kNames{"bool", "uint", "int", "float", "float16_t", "Left", "Right", "Sums"};
  return kNames.at(static_cast<size_t>(type));
}

const char* vec4_of(Type type) {
  constexpr std::array kNames{"bvec4", "uvec4", "ivec4", "vec4", "f16vec4"};
  return kNames.at(static_cast<size_t>(type));
}

std::string literal(const Instruction& in) {
  if (in.type == Type::boolean) return in.number != 0 ? "true" : "false";
  if (in.type == Type::u32) return cat(in.number, 'u');
  if (in.type == Type::i32) return cat("int(", in.number, "u)");
  const auto value = std::bit_cast<float>(in.number);
  if (!std::isnormal(value) && in.number != 0) return cat("uintBitsToFloat(", in.number, "u)");
  std::string text = cat(value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return value < 0 ? cat('(', text, ')') : text;
}

class GlslPrinter final : public TextPrinter {
 public:
  using TextPrinter::TextPrinter;

 private:
  std::string shader(const std::string& body) override {
    // Nothing else promises how a workgroup's invocations are dealt to its subgroups.
    const std::string thread = module().subgroup > 0 ? cat("gl_SubgroupID * ", module().subgroup,
                                                           "u + gl_SubgroupInvocationID")
                                                     : "gl_LocalInvocationIndex";
    return cat("#version 460\n", features(), bindings(),
               "\nlayout(local_size_x = ", module().threads,
               ") in;\nvoid main() {\n  uint thread = ", thread, ";\n", body, "}\n");
  }

  std::string features() const {
    std::string text;
    const auto extension = [&](const char* name) {
      text += cat("#extension ", name, " : require\n");
    };
    const MatrixUnit& unit = module().matrix;
    if (unit || module().rounds_halves ||
        std::ranges::count(module().declarations, Type::f16, &Declaration::type) > 0)
      extension("GL_EXT_shader_explicit_arithmetic_types_float16");
    if (module().subgroup > 0) extension("GL_KHR_shader_subgroup_shuffle");
    if (has_dots_) extension("GL_EXT_integer_dot_product");
    if (module().rounds_halves || module().keeps_specials) extension("GL_EXT_spirv_intrinsics");
    if (module().keeps_specials)
      text +=
          "spirv_execution_mode(capabilities = [4466], 4461, 32);  // SignedZeroInfNanPreserve\n";
    if (module().rounds_halves) {
      text +=
          "spirv_execution_mode(capabilities = [4467], 4462, 16);  // RoundingModeRTE\n"
          "spirv_execution_mode(capabilities = [4464], 4459, 16);  // DenormPreserve\n";
    }
    if (!unit) return text;
    extension("GL_KHR_cooperative_matrix");
    extension("GL_KHR_memory_scope_semantics");
    const MatrixType operands = module().matrix_type;
    if (operands == MatrixType::bf16) extension("GL_EXT_bfloat16");
    if (operands != MatrixType::f16) extension("GL_EXT_shader_explicit_arithmetic_types");
    const auto matrix = [&](Type type, const char* element, int rows, int columns,
                            const char* use) {
      text += cat("#define ", name_of(type), " coopmat<", element, ", gl_ScopeSubgroup, ", rows,
                  ", ", columns, ", gl_MatrixUse", use, ">\n");
    };
    const char* element =
        std::array{"float16_t", "bfloat16_t", "int8_t"}.at(static_cast<size_t>(operands));
    matrix(Type::left_matrix, element, unit.rows, unit.depth_of(operands), "A");
    matrix(Type::right_matrix, element, unit.depth_of(operands), unit.columns, "B");
    matrix(Type::sum_matrix, operands == MatrixType::i8 ? "int" : "float", unit.rows, unit.columns,
           "Accumulator");
    return text;
  }

  std::string bindings() const {
    std::string text;
    int binding = 0;
    if (module().parameters > 0) {
      text += cat("layout(binding = ", binding++, ") uniform Sizes { uvec4 sizes[",
                  (module().parameters + 3) / 4, "]; };\n");
    }
    for (size_t i = 0; i < module().declarations.size(); ++i) {
      const Declaration& memory = module().declarations[i];
      const std::string array =
          cat(in_vec4s(i) ? vec4_of(memory.type) : name_of(memory.type), ' ', memory.name);
      if (memory.access == Access::shared) {
        text += cat("shared ", array, '[', memory.length / (in_vec4s(i) ? 4 : 1), "];\n");
        continue;
      }
      text += cat("layout(binding = ", binding, ", std430) restrict ",
                  memory.access == Access::read ? "readonly " : "", "buffer Binding", binding,
                  " { ", array, "[]; };\n");
      ++binding;
    }
    return text;
  }

  const char* layer() const override { return "gl_WorkGroupID.z"; }

  std::string declaration(const Instruction& in, const std::string& name) const override {
    return cat(in.op == Op::load_vec4 ? vec4_of(in.type) : name_of(in.type), ' ', name);
  }

  std::string load(const Instruction& in) const {
    const bool half = memory(in).type == Type::f16;
    if (in.op == Op::load) return half ? cat("float(", element(in), ')') : element(in);
    if (in_vec4s(in.number)) return half ? cat("vec4(", element(in), ')') : element(in);
    return cat(vec4_of(in.type), '(', element(in, 0), ", ", element(in, 1), ", ", element(in, 2),
               ", ", element(in, 3), ')');
  }

  std::string conversion(const Instruction& in) const {
    const bool from_real = argument(in, 0).type == Type::f32;
    if (from_real && in.type == Type::u32)
      return cat("uint(clamp(", bare(in, 0), ", 0.0, 4294967040.0))");
    if (from_real && in.type == Type::i32)
      return cat("int(clamp(", bare(in, 0), ", -2147483648.0, 2147483520.0))");
    return call(name_of(in.type), in);
  }

  std::string bitcast(const Instruction& in) const {
    const Type from = argument(in, 0).type;
    if (in.type == Type::f32) return call(cat(name_of(from), "BitsToFloat"), in);
    if (from != Type::f32) return call(name_of(in.type), in);
    return call(in.type == Type::u32 ? "floatBitsToUint" : "floatBitsToInt", in);
  }

  std::string binary(const Instruction& in) {
    const auto infix = [&](const char* op) { return cat(operand(in, 0), op, operand(in, 1)); };
    if (in.type == Type::boolean) return infix(in.op == Op::bit_and ? " && " : " || ");
    const bool divides = in.op == Op::divide || in.op == Op::remainder;
    const bool shifts = in.op == Op::shift_left || in.op == Op::shift_right;
    if (argument(in, 1).op == Op::literal || !(shifts || (divides && in.type == Type::u32)))
      return TextPrinter::expression(in);
    if (divides)
      return cat(operand(in, 0), in.op == Op::divide ? " / " : " % ", "max(", bare(in, 1), ", 1u)");
    return cat(operand(in, 0), in.op == Op::shift_left ? " << (" : " >> (", operand(in, 1),
               " & 31u)");
  }

  std::string expression(const Instruction& in) override {
    switch (in.op) {
      case Op::literal:
        return literal(in);
      case Op::group_index:
        return "gl_WorkGroupID.x + gl_WorkGroupID.y * gl_NumWorkGroups.x" + plus_first_group();
      case Op::divide:
      case Op::remainder:
      case Op::bit_and:
      case Op::bit_or:
      case Op::shift_left:
      case Op::shift_right:
        return binary(in);
      case Op::round:
        return call("roundEven", in);
      case Op::from_half:
        return cat("unpackHalf2x16(", bare(in, 0), ").x");
      case Op::to_half:
        return cat("packHalf2x16(vec2(", bare(in, 0), ", 0.0))");
      case Op::pack_halves:
        return cat("packFloat2x16(", call("f16vec2", in), ')');
      case Op::fma_halves: {
        const auto pair = [&](size_t n) { return cat("unpackFloat2x16(", bare(in, n), ')'); };
        return cat("packFloat2x16(fma(", pair(0), ", ", pair(1), ", ", pair(2), "))");
      }
      case Op::dot_bytes:
        has_dots_ = true;
        return cat("uint(dotPacked4x8EXT(int(", bare(in, 0), "), int(", bare(in, 1), ")))");
      case Op::shuffle_xor:
        return call("subgroupShuffleXor", in);
      case Op::multiply_matrices:
        return call("coopMatMulAdd", in);
      case Op::select:
        return cat("mix(", bare(in, 2), ", ", bare(in, 1), ", ", bare(in, 0), ')');
      case Op::convert:
        return conversion(in);
      case Op::bitcast:
        return bitcast(in);
      case Op::load:
      case Op::load_vec4:
        return load(in);
      default:
        return TextPrinter::expression(in);
    }
  }

  void store(const Instruction& in) {
    const Type type = memory(in).type;
    const auto value = [&](size_t n) {
      return type == Type::f16 ? cat("float16_t(", bare(in, n), ')') : bare(in, n);
    };
    if (in.op == Op::store) return line(element(in), " = ", value(1), ';');
    if (in_vec4s(in.number)) {
      return line(element(in), " = ", vec4_of(type), '(', bare(in, 1), ", ", bare(in, 2), ", ",
                  bare(in, 3), ", ", bare(in, 4), ");");
    }
    for (int lane = 0; lane < 4; ++lane) line(element(in, lane), " = ", value(lane + 1), ';');
  }

  void move_matrix(const char* function, const std::string& matrix, const Instruction& in) {
    const char* scale = in_vec4s(in.number) ? "" : " * 4u";
    line(function, '(', matrix, ", ", memory(in).name, ", ", operand(in, 0), scale, ", ",
         operand(in, 1), scale, ", gl_CooperativeMatrixLayout",
         argument(in, 2).number != 0 ? "Column" : "Row", "Major);");
  }

  void statement(const Instruction& in, const std::string& name) override {
    switch (in.op) {
      case Op::store:
      case Op::store_vec4:
        return store(in);
      case Op::load_matrix:
        line(declaration(in, name), ';');
        return move_matrix("coopMatLoad", name, in);
      case Op::store_matrix:
        return move_matrix("coopMatStore", bare(in, 3), in);
      case Op::barrier:
        return line("barrier();");
      case Op::subgroup_barrier:
        return line(
            "controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, "
            "gl_SemanticsAcquireRelease);");
      default:
        return TextPrinter::statement(in, name);
    }
  }

  bool has_dots_ = false;
};

}  // namespace

Source print_glsl(const Module& module) { return GlslPrinter(module).print("comp"); }

}  // namespace reprise::shader
