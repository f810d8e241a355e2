// Partial results in workgroup memory, which one invocation or many then reduce.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "shader/builder.h"

namespace reprise {

using Words = std::vector<shader::Value>;
/// Joins the partial result of some members with that of later ones.
using Combine = std::function<Words(const Words&, const Words&)>;
/// `op` of each word on its own.
Combine wordwise(shader::Op op);

/// Each line has a cell for each member, and a cell is one word or a vec4. Storing and reading
/// need a barrier between them.
class Partials {
 public:
  struct Layout {
    int members;
    int line_pitch;  ///< in cells
    int member_pitch = 1;
    int words = 1;
  };

  Partials() = default;
  Partials(shader::Builder& k, std::string name, shader::Type type, int64_t cells, Layout layout)
      : memory_(k.shared(std::move(name), type, cells * layout.words)), layout_(layout) {}
  /// In memory that has had another use.
  Partials(shader::Array memory, Layout layout) : memory_(memory), layout_(layout) {}

  void store(shader::Value line, shader::Value member, std::span<const shader::Value> words) const;
  Words load(shader::Value line, shader::Value member) const;
  /// All the members of `line`, in order.
  Words reduce(shader::Value line, const Combine& combine) const;
  Words sum(shader::Value line) const { return reduce(line, wordwise(shader::Op::add)); }

 private:
  shader::Value cell(shader::Value line, shader::Value member) const;

  shader::Array memory_;
  Layout layout_{};
};

}  // namespace reprise
