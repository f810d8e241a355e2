// The WGSL printer.
#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "shader/liveness.h"
#include "shader/program.h"

namespace reprise::shader {
namespace {

const char* name_of(Type type) {
  constexpr std::array kNames{"bool", "u32", "i32", "f32", "f16"};
  return kNames[static_cast<size_t>(type)];
}

const char* spelling(Op op) {
  constexpr std::array kNames{"+",   "-",    "*",    "/",     "%",    "&",     "|",
                              "^",   "<<",   ">>",   "==",    "<",    "<=",    "-",
                              "~",   "min",  "max",  "fma",   "abs",  "exp",   "exp2",
                              "log", "log2", "sqrt", "floor", "ceil", "round", "trunc"};
  static_assert(kNames.size() == static_cast<size_t>(Op::trunc) - static_cast<size_t>(Op::add) + 1);
  return kNames[static_cast<size_t>(op) - static_cast<size_t>(Op::add)];
}

class WgslPrinter {
 public:
  explicit WgslPrinter(const Program& program)
      : program_(program), usage_(analyze(program)), texts_(program.instructions.size()) {}

  Source print() {
    for (size_t id = 0; id < texts_.size(); ++id) {
      if (usage_.placement[id] != Placement::unused) instruction(id);
    }
    Source source{.has_parameters = program_.parameters > 0};
    source.text = declarations(source.bindings);
    source.text += cat("\n@compute @workgroup_size(", program_.threads, ")\n",
                       "fn main(@builtin(local_invocation_index) thread: u32, "
                       "@builtin(workgroup_id) group: vec3<u32>,\n"
                       "        @builtin(num_workgroups) groups: vec3<u32>) {\n",
                       body_, "}\n");
    return source;
  }

 private:
  std::string declarations(std::vector<Access>& bindings) const {
    std::string text;
    if (std::ranges::any_of(program_.memories,
                            [](const Memory& m) { return m.type == Type::f16; })) {
      text += "enable f16;\n";
    }
    int binding = 0;
    if (program_.parameters > 0) {
      text += cat("@group(0) @binding(", binding++, ") var<uniform> sizes: array<vec4<u32>, ",
                  (program_.parameters + 3) / 4, ">;\n");
    }
    for (size_t i = 0; i < program_.memories.size(); ++i) {
      const Memory& memory = program_.memories[i];
      const bool quads = usage_.in_quads[i];
      const std::string element =
          quads ? cat("vec4<", name_of(memory.type), '>') : name_of(memory.type);
      if (memory.access == Access::shared) {
        text += cat("var<workgroup> ", memory.name, ": array<", element, ", ",
                    memory.length / (quads ? 4 : 1), ">;\n");
        continue;
      }
      text += cat("@group(0) @binding(", binding++, ") var<storage, ",
                  memory.access == Access::read ? "read" : "read_write", "> ", memory.name,
                  ": array<", element, ">;\n");
      bindings.push_back(memory.access);
    }
    if (needs_special_) {
      text +=
          "// Infinity and NaN may not be constant expressions.\n"
          "fn special(bits: u32) -> f32 { return bitcast<f32>(bits); }\n";
    }
    return text;
  }

  std::string literal(const Instruction& in) {
    if (in.type == Type::boolean) return in.number != 0 ? "true" : "false";
    if (in.type == Type::u32) return cat(in.number, 'u');
    if (in.type == Type::i32) return cat("i32(", static_cast<int32_t>(in.number), ')');
    const auto value = std::bit_cast<float>(in.number);
    if (std::isfinite(value)) return std::signbit(value) ? cat('(', value, "f)") : cat(value, 'f');
    needs_special_ = true;
    return cat("special(", in.number, "u)");
  }

  /// An operand where it needs no brackets of its own.
  const std::string& bare(const Instruction& in, size_t n) const { return texts_[in.operands[n]]; }

  std::string operand(const Instruction& in, size_t n) const {
    const Op op = program_.instructions[in.operands[n]].op;
    const bool infix = (op >= Op::add && op <= Op::invert) || op == Op::group_index;
    return infix && usage_.placement[in.operands[n]] == Placement::inlined
               ? cat('(', bare(in, n), ')')
               : bare(in, n);
  }

  std::string element(const Instruction& in, int lane) const {
    const std::string& name = program_.memories[in.number].name;
    if (lane >= 0) return cat(name, '[', operand(in, 0), " * 4u + ", lane, "u]");
    if (!usage_.in_quads[in.number] || in.op == Op::load_quad || in.op == Op::store_quad) {
      return cat(name, '[', bare(in, 0), ']');
    }
    return cat(name, '[', operand(in, 0), " >> 2u][", operand(in, 0), " & 3u]");
  }

  std::string load(const Instruction& in) const {
    const bool half = program_.memories[in.number].type == Type::f16;
    if (in.op == Op::load) return half ? cat("f32(", element(in, -1), ')') : element(in, -1);
    const std::string whole = usage_.in_quads[in.number]
                                  ? element(in, -1)
                                  : cat("vec4(", element(in, 0), ", ", element(in, 1), ", ",
                                        element(in, 2), ", ", element(in, 3), ')');
    return half ? cat("vec4<f32>(", whole, ')') : whole;
  }

  std::string expression(const Instruction& in) {
    const bool logical = in.type == Type::boolean;
    switch (in.op) {
      case Op::literal:
        return literal(in);
      case Op::local_index:
        return "thread";
      case Op::group_index:
        return "group.x + group.y * groups.x";
      case Op::parameter:
        return cat("sizes[", in.number / 4, "].", "xyzw"[in.number % 4]);
      case Op::negate:
        return '-' + operand(in, 0);
      case Op::invert:
        return (logical ? '!' : '~') + operand(in, 0);
      case Op::from_half:
        return cat("unpack2x16float(", bare(in, 0), ").x");
      case Op::to_half:
        return cat("pack2x16float(vec2(", bare(in, 0), ", 0f))");
      case Op::dot_bytes:
        return cat("bitcast<u32>(dot4I8Packed(", bare(in, 0), ", ", bare(in, 1), "))");
      case Op::select:
        return cat("select(", bare(in, 2), ", ", bare(in, 1), ", ", bare(in, 0), ')');
      case Op::convert:
        return cat(name_of(in.type), '(', bare(in, 0), ')');
      case Op::bitcast:
        return cat("bitcast<", name_of(in.type), ">(", bare(in, 0), ')');
      case Op::component:
        return cat(bare(in, 0), '.', "xyzw"[in.number]);
      case Op::load:
      case Op::load_quad:
        return load(in);
      case Op::read:
        return bare(in, 0);
      default:
        break;
    }
    if (in.op < Op::negate) {
      return cat(operand(in, 0), ' ', logical && in.op == Op::bit_xor ? "!=" : spelling(in.op), ' ',
                 operand(in, 1));
    }
    std::string text = cat(spelling(in.op), '(', bare(in, 0));
    for (size_t n = 1; in.operands[n] >= 0; ++n) text += cat(", ", bare(in, n));
    return text + ')';
  }

  void store(const Instruction& in) {
    const bool half = program_.memories[in.number].type == Type::f16;
    const auto value = [&](size_t n) { return half ? cat("f16(", bare(in, n), ')') : bare(in, n); };
    if (in.op == Op::store) return line(element(in, -1), " = ", value(1), ';');
    if (usage_.in_quads[in.number]) {
      return line(element(in, -1), " = vec4(", value(1), ", ", value(2), ", ", value(3), ", ",
                  value(4), ");");
    }
    for (int lane = 0; lane < 4; ++lane) line(element(in, lane), " = ", value(lane + 1), ';');
  }

  void instruction(size_t id) {
    const Instruction& in = program_.instructions[id];
    if (usage_.placement[id] == Placement::inlined) {
      texts_[id] = expression(in);
      return;
    }
    const bool declares = !is_statement(in.op) || in.op == Op::variable || in.op == Op::loop;
    if (declares)
      texts_[id] = cat(program_.names[id] != nullptr ? program_.names[id] : "v", '_', declared_++);
    const std::string& name = texts_[id];
    switch (in.op) {
      case Op::variable:
        return line("var ", name, " = ", bare(in, 0), ';');
      case Op::assign:
        return line(bare(in, 0), " = ", bare(in, 1), ';');
      case Op::store:
      case Op::store_quad:
        return store(in);
      case Op::when:
        line("if (", bare(in, 0), ") {");
        ++indent_;
        return;
      case Op::loop:
        line("for (var ", name, " = ", bare(in, 0), "; ", name, " < ", operand(in, 1), "; ", name,
             " += ", bare(in, 2), ") {");
        ++indent_;
        return;
      case Op::end:
        --indent_;
        return line('}');
      case Op::leave:
        return line("break;");
      case Op::barrier:
        return line("workgroupBarrier();");
      case Op::stop:
        return line("return;");
      default:
        return line("let ", name, " = ", expression(in), ';');
    }
  }

  template <class... Parts>
  void line(const Parts&... parts) {
    body_.append(2 * indent_, ' ');
    (append(body_, parts), ...);
    body_ += '\n';
  }

  const Program& program_;
  Usage usage_;
  std::vector<std::string> texts_;
  std::string body_;
  size_t indent_ = 1;
  int declared_ = 0;
  bool needs_special_ = false;
};

}  // namespace

Source print_wgsl(const Program& program) { return WgslPrinter(program).print(); }

}  // namespace reprise::shader
