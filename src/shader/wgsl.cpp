// The WGSL printer.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "shader/printer.h"

namespace reprise::shader {
namespace {

const char* name_of(Type type) {
  constexpr std::array kNames{"bool", "u32", "i32", "f32", "f16"};
  return kNames.at(static_cast<size_t>(type));
}

class WgslPrinter final : public TextPrinter {
 public:
  using TextPrinter::TextPrinter;

 private:
  std::string shader(const std::string& body) override {
    // Nothing else promises how a workgroup's invocations are dealt to its subgroups.
    const bool shuffles = module().subgroup > 0;
    return cat(bindings(), "\n@compute @workgroup_size(", module().threads, ")\nfn main(",
               shuffles ? "@builtin(subgroup_id) subgroup: u32, "
                          "@builtin(subgroup_invocation_id) lane: u32, "
                        : "@builtin(local_invocation_index) thread: u32, ",
               "@builtin(workgroup_id) group: vec3<u32>,\n"
               "        @builtin(num_workgroups) groups: vec3<u32>) {\n",
               shuffles ? cat("  let thread = subgroup * ", module().subgroup, "u + lane;\n") : "",
               body, "}\n");
  }

  std::string bindings() const {
    std::string text;
    if (std::ranges::count(module().declarations, Type::f16, &Declaration::type) > 0)
      text += "enable f16;\n";
    // A whole team takes a branch or leaves it, which the compiler cannot see.
    if (module().subgroup > 0) text += "enable subgroups;\ndiagnostic(off, subgroup_uniformity);\n";
    int binding = 0;
    if (module().parameters > 0) {
      text += cat("@group(0) @binding(", binding++, ") var<uniform> sizes: array<vec4<u32>, ",
                  (module().parameters + 3) / 4, ">;\n");
    }
    for (size_t i = 0; i < module().declarations.size(); ++i) {
      const Declaration& memory = module().declarations[i];
      const std::string element =
          in_vec4s(i) ? cat("vec4<", name_of(memory.type), '>') : name_of(memory.type);
      if (memory.access == Access::shared) {
        text += cat("var<workgroup> ", memory.name, ": array<", element, ", ",
                    memory.length / (in_vec4s(i) ? 4 : 1), ">;\n");
        continue;
      }
      text += cat("@group(0) @binding(", binding++, ") var<storage, ",
                  memory.access == Access::read ? "read" : "read_write", "> ", memory.name,
                  ": array<", element, ">;\n");
    }
    return text;
  }

  const char* layer() const override { return "group.z"; }

  std::string declaration(const Instruction& in, const std::string& name) const override {
    return (is_statement(in.op) ? "var " : "let ") + name;
  }

  static std::string literal(const Instruction& in) {
    if (in.type == Type::boolean) return in.number != 0 ? "true" : "false";
    if (in.type == Type::u32) return cat(in.number, 'u');
    if (in.type == Type::i32) return cat("i32(", static_cast<int32_t>(in.number), ')');
    const auto value = std::bit_cast<float>(in.number);
    // The shortest text of the largest float is above it, which Chromium refuses.
    const std::string size = std::abs(value) == FLT_MAX ? "0x1.fffffep+127" : cat(std::abs(value));
    return std::signbit(value) ? cat("(-", size, "f)") : cat(size, 'f');
  }

  std::string load(const Instruction& in) const {
    const bool half = memory(in).type == Type::f16;
    if (in.op == Op::load) return half ? cat("f32(", element(in), ')') : element(in);
    const std::string whole = in_vec4s(in.number)
                                  ? element(in)
                                  : cat("vec4(", element(in, 0), ", ", element(in, 1), ", ",
                                        element(in, 2), ", ", element(in, 3), ')');
    return half ? cat("vec4<f32>(", whole, ')') : whole;
  }

  std::string expression(const Instruction& in) override {
    switch (in.op) {
      case Op::literal:
        return literal(in);
      case Op::group_index:
        return "group.x + group.y * groups.x" + plus_first_group();
      case Op::from_half:
        return cat("unpack2x16float(", bare(in, 0), ").x");
      case Op::to_half:
        return cat("pack2x16float(vec2(", bare(in, 0), ", 0f))");
      case Op::dot_bytes:
        return cat("bitcast<u32>(", call("dot4I8Packed", in), ')');
      case Op::shuffle_xor:
        return call("subgroupShuffleXor", in);
      case Op::select:
        return cat("select(", bare(in, 2), ", ", bare(in, 1), ", ", bare(in, 0), ')');
      case Op::convert:
        return call(name_of(in.type), in);
      case Op::bitcast:
        return call(cat("bitcast<", name_of(in.type), '>'), in);
      case Op::load:
      case Op::load_vec4:
        return load(in);
      default:
        return TextPrinter::expression(in);
    }
  }

  void store(const Instruction& in) {
    const bool half = memory(in).type == Type::f16;
    const auto value = [&](size_t n) { return half ? cat("f16(", bare(in, n), ')') : bare(in, n); };
    if (in.op == Op::store) return line(element(in), " = ", value(1), ';');
    if (in_vec4s(in.number)) {
      return line(element(in), " = vec4(", value(1), ", ", value(2), ", ", value(3), ", ", value(4),
                  ");");
    }
    for (int lane = 0; lane < 4; ++lane) line(element(in, lane), " = ", value(lane + 1), ';');
  }

  void statement(const Instruction& in, const std::string& name) override {
    if (in.op == Op::store || in.op == Op::store_vec4) return store(in);
    if (in.op == Op::barrier) return line("workgroupBarrier();");
    TextPrinter::statement(in, name);
  }
};

}  // namespace

Source print_wgsl(const Module& module) { return WgslPrinter(module).print("wgsl"); }

}  // namespace reprise::shader
