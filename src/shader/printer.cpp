#include "shader/printer.h"

#include "base/error.h"

namespace reprise::shader {
namespace {

const char* spelling(Op op) {
  constexpr std::array kNames{"+",   "-",    "*",    "/",     "%",    "&",     "|",
                              "^",   "<<",   ">>",   "==",    "<",    "<=",    "-",
                              "~",   "min",  "max",  "fma",   "abs",  "exp",   "exp2",
                              "log", "log2", "sqrt", "floor", "ceil", "round", "trunc"};
  static_assert(kNames.size() == static_cast<size_t>(Op::trunc) - static_cast<size_t>(Op::add) + 1);
  ensure(op >= Op::add && op <= Op::trunc, "this language has no operation ", static_cast<int>(op));
  return kNames[static_cast<size_t>(op) - static_cast<size_t>(Op::add)];
}

}  // namespace

Source TextPrinter::print(const char* suffix) {
  int declared = 0;
  for (size_t id = 0; id < texts_.size(); ++id) {
    const Instruction& in = module_.instructions[id];
    if (usage_.placement[id] == Placement::inlined) texts_[id] = expression(in);
    if (usage_.placement[id] != Placement::own_line) continue;
    if (!is_statement(in.op) || in.op == Op::variable || in.op == Op::loop)
      texts_[id] = cat(module_.names[id] != nullptr ? module_.names[id] : "v", '_', declared++);
    statement(in, texts_[id]);
  }
  return source_of(module_, shader(body_), suffix);
}

std::string TextPrinter::operand(const Instruction& in, size_t n) const {
  const Op op = argument(in, n).op;
  const bool infix =
      (op >= Op::add && op <= Op::invert) || op == Op::group_index || op == Op::unknown_zero;
  return infix && usage_.placement[in.operands[n]] == Placement::inlined
             ? cat('(', bare(in, n), ')')
             : bare(in, n);
}

std::string TextPrinter::call(std::string_view function, const Instruction& in) const {
  std::string text = cat(function, '(', bare(in, 0));
  for (size_t n = 1; in.operands[n] >= 0; ++n) text += cat(", ", bare(in, n));
  return text + ')';
}

std::string TextPrinter::parameter(uint32_t number) const {
  return cat("sizes[", number / 4, "].", "xyzw"[number % 4]);
}

std::string TextPrinter::plus_first_group() const {
  return module_.first_group < 0 ? "" : " + " + parameter(module_.first_group);
}

std::string TextPrinter::element(const Instruction& in, int lane) const {
  const std::string& name = memory(in).name;
  if (lane >= 0) return cat(name, '[', operand(in, 0), " * 4u + ", lane, "u]");
  if (!in_vec4s(in.number) || in.op == Op::load_vec4 || in.op == Op::store_vec4)
    return cat(name, '[', bare(in, 0), ']');
  return cat(name, '[', operand(in, 0), " >> 2u][", operand(in, 0), " & 3u]");
}

std::string TextPrinter::expression(const Instruction& in) {
  const bool logical = in.type == Type::boolean;
  switch (in.op) {
    case Op::local_index:
      return "thread";
    case Op::unknown_zero:
      // A grid has one layer. A compiler may know that a layer's number has few bits.
      return cat("0u - ", layer());
    case Op::parameter:
      return parameter(in.number);
    case Op::negate:
      return '-' + operand(in, 0);
    case Op::invert:
      return (logical ? '!' : '~') + operand(in, 0);
    case Op::component:
      return cat(bare(in, 0), '.', "xyzw"[in.number]);
    case Op::read:
      return bare(in, 0);
    default:
      break;
  }
  const char* name = logical && in.op == Op::bit_xor ? "!=" : spelling(in.op);
  return in.op < Op::negate ? cat(operand(in, 0), ' ', name, ' ', operand(in, 1)) : call(name, in);
}

void TextPrinter::statement(const Instruction& in, const std::string& name) {
  switch (in.op) {
    case Op::variable:
      return line(declaration(in, name), " = ", bare(in, 0), ';');
    case Op::assign:
      return line(bare(in, 0), " = ", bare(in, 1), ';');
    case Op::when:
      line("if (", bare(in, 0), ") {");
      ++indent_;
      return;
    case Op::loop:
      line("for (", declaration(in, name), " = ", bare(in, 0), "; ", name, " < ", operand(in, 1),
           "; ", name, " += ", bare(in, 2), ") {");
      ++indent_;
      return;
    case Op::end:
      --indent_;
      return line('}');
    case Op::leave:
      return line("break;");
    case Op::stop:
      return line("return;");
    default:
      return line(declaration(in, name), " = ", expression(in), ';');
  }
}

}  // namespace reprise::shader
