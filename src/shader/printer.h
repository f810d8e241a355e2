// What the shader languages share: they are all like C. A printer supplies the rest.
#pragma once

#include "base/text.h"
#include "shader/liveness.h"
#include "shader/module.h"

namespace reprise::shader {

class TextPrinter {
 public:
  explicit TextPrinter(const Module& module)
      : module_(module), usage_(analyze(module)), texts_(module.instructions.size()) {}
  TextPrinter(const TextPrinter&) = delete;
  TextPrinter& operator=(const TextPrinter&) = delete;
  virtual ~TextPrinter() = default;

  Source print(const char* suffix);

 protected:
  /// The whole shader. It has `thread`, the local index, in scope for `body`.
  virtual std::string shader(const std::string& body) = 0;
  /// What declares `name` as the result of `in`, up to the equals sign.
  virtual std::string declaration(const Instruction& in, const std::string& name) const = 0;
  /// The workgroup's position along the grid's third axis, as a u32.
  virtual const char* layer() const = 0;
  virtual std::string parameter(uint32_t number) const;
  /// Here, the operators and the functions that have one name in all the languages.
  virtual std::string expression(const Instruction& in);
  /// Prints an instruction that has a line of its own. `name` is its result's, if it has one. Here,
  /// all but stores and barriers.
  virtual void statement(const Instruction& in, const std::string& name);

  const Module& module() const { return module_; }
  const Declaration& memory(const Instruction& in) const { return module_.declarations[in.number]; }
  bool in_vec4s(size_t memory) const { return usage_.in_vec4s[memory]; }
  const Instruction& argument(const Instruction& in, size_t n) const {
    return module_.instructions[in.operands[n]];
  }

  /// An operand where it needs no brackets of its own.
  const std::string& bare(const Instruction& in, size_t n) const { return texts_[in.operands[n]]; }
  std::string operand(const Instruction& in, size_t n) const;
  std::string call(std::string_view function, const Instruction& in) const;
  /// What follows the number of a workgroup within its dispatch.
  std::string plus_first_group() const;
  /// What a load or store names. With a `lane`, one element of a vec4 in a memory of scalars.
  std::string element(const Instruction& in, int lane = -1) const;

  template <class... Parts>
  void line(const Parts&... parts) {
    body_.append(2 * indent_, ' ');
    (append(body_, parts), ...);
    body_ += '\n';
  }

 private:
  const Module& module_;
  Usage usage_;
  std::vector<std::string> texts_;
  std::string body_;
  size_t indent_ = 1;
};

}  // namespace reprise::shader
