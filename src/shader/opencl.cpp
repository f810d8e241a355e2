// The printer for OpenCL C 1.2, with no extension. Operations mean what they do in WGSL, so those
// that C leaves undefined are spelt another way.
#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "base/capabilities.h"
#include "shader/printer.h"

namespace reprise::shader {
namespace {

constexpr const char* kQuotient =
    "int quotient(int a, int b) { return a / (b == 0 || (a == INT_MIN && b == -1) ? 1 : b); }\n";
constexpr const char* kModulus =
    "int modulus(int a, int b) { return a % (b == 0 || b == -1 ? 1 : b); }\n";
constexpr const char* kMultiplyAdd =
    "#ifdef SLOW_FMA\n"
    "#define multiply_add(a, b, c) ((a) * (b) + (c))\n"
    "#else\n"
    "#define multiply_add fma\n"
    "#endif\n";
constexpr const char* kFromHalf =
    "float from_half(uint word) { ushort bits = word; return vload_half(0, (half*)&bits); }\n";
constexpr const char* kToHalf =
    "uint to_half(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }\n";
constexpr const char* kPackHalves =
    "uint pack_halves(float low, float high) {\n"
    "  uint word;\n"
    "  vstore_half2_rte((float2)(low, high), 0, (half*)&word);\n"
    "  return word;\n"
    "}\n";
constexpr const char* kDotBytes =
    "uint dot_bytes(uint a, uint b) {\n"
    "  int4 p = convert_int4(as_char4(a)) * convert_int4(as_char4(b));\n"
    "  return as_uint(p.x + p.y + p.z + p.w);\n"
    "}\n";

const char* type_name(Type type) {
  constexpr std::array kNames{"bool", "uint", "int", "float", "half"};
  return kNames[static_cast<size_t>(type)];
}

std::string literal_text(const Instruction& in) {
  if (in.type == Type::boolean) return in.number != 0 ? "true" : "false";
  if (in.type == Type::u32) return cat(in.number, 'u');
  const auto whole = static_cast<int32_t>(in.number);
  if (in.type == Type::i32)
    return whole == INT32_MIN ? "INT_MIN" : whole < 0 ? cat('(', whole, ')') : cat(whole);
  const auto real = std::bit_cast<float>(in.number);
  std::string text = cat(real);
  text += text.find_first_of(".e") == std::string::npos ? ".0f" : "f";
  return std::signbit(real) ? cat('(', text, ')') : text;
}

class OpenClPrinter final : public TextPrinter {
 public:
  using TextPrinter::TextPrinter;

 private:
  /// Each binding is two arguments: a buffer, and an offset into it that counts granules.
  std::string shader(const std::string& body) override {
    std::vector<std::string> arguments;
    std::string start;
    const auto bind = [&](const std::string& name, Type type, Access access) {
      const std::string pointer =
          cat("global ", access == Access::read ? "const " : "", type_name(type), '*');
      arguments.push_back(cat(pointer, " restrict ", name, ", uint ", name, "_offset"));
      start += cat("  ", name, " += (size_t)", name, "_offset * ",
                   kBufferGranule / (type == Type::f16 ? 2 : 4), ";\n");
    };
    if (module().parameters > 0) bind("sizes", Type::u32, Access::read);
    for (const Declaration& memory : module().declarations) {
      if (memory.access != Access::shared) {
        bind(memory.name, memory.type, memory.access);
        continue;
      }
      start += cat("  local ", type_name(memory.type), ' ', memory.name, '[', memory.length,
                   "] __attribute__((aligned(16)));\n");
    }
    // Read once: a compiler may not move a load across a barrier.
    for (int i = 0; i < module().parameters; ++i)
      start += cat("  const uint size", i, " = sizes[", i, "];\n");
    return cat(join(helpers_, ""), "kernel __attribute__((reqd_work_group_size(", module().threads,
               ", 1, 1)))\nvoid run(", join(arguments, ",\n         "), ") {\n", start,
               "  const uint thread = get_local_id(0);\n", body, ending(), "}\n");
  }

  /// After a barrier that not every group reaches, PoCL lets a group's first thread decide the
  /// kernel's last branch for all of them. One more barrier keeps that branch from being the last.
  const char* ending() const {
    const bool waits = std::ranges::count(module().instructions, Op::barrier, &Instruction::op) > 0;
    return waits ? "  barrier(CLK_LOCAL_MEM_FENCE);\n" : "";
  }

  std::string parameter(uint32_t number) const override { return cat("size", number); }
  const char* layer() const override { return "(uint)get_group_id(2)"; }

  std::string declaration(const Instruction& in, const std::string& name) const override {
    return cat(type_name(in.type), in.op == Op::load_vec4 ? "4 " : " ", name);
  }

  std::string helper(const char* definition, const char* name, const Instruction& in) {
    helpers_.insert(definition);
    return call(name, in);
  }

  /// What a load or store names. Memories hold scalars, aligned so that a vec4 is also a vector.
  std::string place(const Instruction& in) const {
    const Declaration& whole = memory(in);
    if (in.op == Op::load || in.op == Op::store) return cat(whole.name, '[', bare(in, 0), ']');
    return cat("((", whole.access == Access::shared ? "local " : "global ",
               whole.access == Access::read ? "const " : "", type_name(whole.type), "4*)",
               whole.name, ")[", bare(in, 0), ']');
  }

  std::string load(const Instruction& in) const {
    if (memory(in).type != Type::f16) return place(in);
    return cat(in.op == Op::load ? "vload_half(" : "vloada_half4(", bare(in, 0), ", ",
               memory(in).name, ')');
  }

  void store(const Instruction& in) {
    const bool one = in.op == Op::store;
    const std::string value = one ? bare(in, 1)
                                  : cat('(', type_name(in.type), "4)(", bare(in, 1), ", ",
                                        bare(in, 2), ", ", bare(in, 3), ", ", bare(in, 4), ')');
    if (memory(in).type != Type::f16) return line(place(in), " = ", value, ';');
    line(one ? "vstore_half_rte(" : "vstorea_half4_rte(", value, ", ", bare(in, 0), ", ",
         memory(in).name, ");");
  }

  std::string conversion(const Instruction& in) const {
    const Type from = argument(in, 0).type;
    if (in.type == Type::boolean) return cat('(', operand(in, 0), " != 0)");
    if (from == Type::f32) return call(cat("convert_", type_name(in.type), "_sat"), in);
    if (from == Type::u32 && in.type == Type::i32) return call("as_int", in);
    return cat('(', type_name(in.type), ')', operand(in, 0));
  }

  /// A divisor of zero is taken for 1.
  std::string division(const Instruction& in) {
    const bool quotient = in.op == Op::divide;
    if (in.type == Type::f32) return quotient ? TextPrinter::expression(in) : call("fmod", in);
    if (in.type == Type::i32)
      return quotient ? helper(kQuotient, "quotient", in) : helper(kModulus, "modulus", in);
    if (argument(in, 1).op == Op::literal) return TextPrinter::expression(in);
    return cat(operand(in, 0), quotient ? " / " : " % ", "max(", bare(in, 1), ", 1u)");
  }

  /// Signed arithmetic wraps.
  std::string wrapping(const Instruction& in, const char* op) {
    if (in.type != Type::i32) return TextPrinter::expression(in);
    if (in.op == Op::negate) return cat("as_int(-as_uint(", bare(in, 0), "))");
    return cat("as_int(as_uint(", bare(in, 0), ')', op, "as_uint(", bare(in, 1), "))");
  }

  /// Shifts are as they stand: OpenCL C takes their count modulo 32.
  std::string expression(const Instruction& in) override {
    const bool real = in.type == Type::f32;
    switch (in.op) {
      case Op::literal:
        return literal_text(in);
      case Op::group_index:
        return "(uint)get_group_id(0)" + plus_first_group();
      case Op::add:
        return wrapping(in, " + ");
      case Op::subtract:
      case Op::negate:
        return wrapping(in, " - ");
      case Op::multiply:
        return wrapping(in, " * ");
      case Op::shift_left:
        return wrapping(in, " << ");
      case Op::divide:
      case Op::remainder:
        return division(in);
      case Op::min:
        return call(real ? "fmin" : "min", in);
      case Op::max:
        return call(real ? "fmax" : "max", in);
      case Op::abs:
        return real ? call("fabs", in) : cat("as_", type_name(in.type), '(', call("abs", in), ')');
      case Op::fma:
        return helper(kMultiplyAdd, "multiply_add", in);
      case Op::round:
        return call("rint", in);
      case Op::from_half:
        return helper(kFromHalf, "from_half", in);
      case Op::to_half:
        return helper(kToHalf, "to_half", in);
      case Op::pack_halves:
        return helper(kPackHalves, "pack_halves", in);
      case Op::dot_bytes:
        return helper(kDotBytes, "dot_bytes", in);
      case Op::select:
        return cat('(', operand(in, 0), " ? ", operand(in, 1), " : ", operand(in, 2), ')');
      case Op::convert:
        return conversion(in);
      case Op::bitcast:
        return call(cat("as_", type_name(in.type)), in);
      case Op::load:
      case Op::load_vec4:
        return load(in);
      default:
        return TextPrinter::expression(in);
    }
  }

  void statement(const Instruction& in, const std::string& name) override {
    if (in.op == Op::store || in.op == Op::store_vec4) return store(in);
    if (in.op == Op::barrier) return line("barrier(CLK_LOCAL_MEM_FENCE);");
    TextPrinter::statement(in, name);
  }

  std::set<std::string_view> helpers_;
};

}  // namespace

Source print_opencl(const Module& module) { return OpenClPrinter(module).print("cl"); }

}  // namespace reprise::shader
