#include "ops/foreign/sequence_operators.h"

#include "ops/compose.h"
#include "ops/foreign/foreign.h"
#include "ops/table.h"

namespace reprise {
namespace {

/// The position in `input`, counted from the front of `count` elements.
Dim position_in(const Context& c, size_t input, Dim count) {
  const Dim given = c.dim(input);
  require(c.symbols().at_most(-count, given) && c.symbols().less(given, count), "the position ",
          given.hint(), " is out of range for a sequence of ", count.hint());
  return c.symbols().less(given, 0) ? given + count : given;
}

/// How SplitToSequence cuts input 0 by input 1.
class Chunks {
 public:
  explicit Chunks(const Context& c)
      : c_(c),
        axis_(resolve_axis(c.integer("axis", 0), c[0]->rank())),
        length_(c[0]->dim(axis_)),
        are_equal_(!c.has(1) || c[1]->rank() == 0),
        lengths_(c.has(1) ? c.amounts(1, "split") : Shape{1}) {
    Dim total = 0;
    for (const Dim length : lengths_) {
      require(c.symbols().at_most(are_equal_ ? 1 : 0, length), "a chunk cannot have the length ",
              length.hint());
      total = lightened(total + length);
    }
    require(are_equal_ || c.symbols().equal(total, length_), "the chunks add up to ", total.hint(),
            ", not ", length_.hint());
  }

  Dim count() const {
    return are_equal_ ? ceil_divide(length_, lengths_[0]) : std::ssize(lengths_);
  }

  Tensor at(Dim position) const {
    if (are_equal_) {
      const Dim start = position * lengths_[0];
      const bool whole = c_.symbols().at_most(start + lengths_[0], length_);
      const Tensor x = slice(c_[0], axis_, start, whole ? lengths_[0] : length_ - start);
      // ONNX ignores keepdims beside a length. The CPU provider does not, if every chunk has one
      // row.
      const bool drops =
          !c_.flag("keepdims", true) && c_.symbols().equal(min(lengths_[0], length_), 1);
      return drops ? squeeze(x, {axis_}) : x;
    }
    const int64_t number = c_.symbols().fix(position);
    Dim start = 0;
    for (int64_t i = 0; i < number; ++i) start = lightened(start + lengths_[i]);
    return slice(c_[0], axis_, start, lengths_[number]);
  }

 private:
  const Context& c_;
  int axis_;
  Dim length_;
  bool are_equal_;  ///< but for the last, which may be shorter
  Shape lengths_;
};

Tensor chunk(Context& c) {
  const Chunks chunks(c);
  return chunks.at(position_in(c, 2, chunks.count()));
}

Tensor chunk_count(Context& c) { return sizes(c.graph(), {}, {Chunks(c).count()}); }

Tensor choose(Context& c) {
  return c[1 + c.symbols().fix(position_in(c, 0, std::ssize(c.inputs()) - 1))];
}

Tensor join_parts(Context& c) {
  const std::vector<int64_t> forms = c.integers("forms");
  support_only(forms.size() == c.inputs().size(), "each input of Join needs a form");
  const int64_t axis = c.integer("axis");
  std::vector<Tensor> parts;
  Tensor empty = fill(c.graph(), c[0]->type, {0}, {});
  for (size_t i = 0; i < forms.size(); ++i) {
    Tensor x = c[i];
    if (forms[i] == static_cast<int64_t>(Part::tensor)) {
      x = c.flag("new_axis") ? reshape(x, joined({1}, x->shape))
                             : move_axis(x, resolve_axis(axis, x->rank()), 0);
    }
    require_rank(x, 1);
    if (!c.symbols().equal(x->dim(0), 0)) {
      parts.push_back(x);
    } else if (x->rank() > empty->rank()) {
      empty = x;
    }
  }
  if (parts.empty() && empty->rank() == 1) return empty;
  const Tensor rows = parts.empty() ? empty : concat(parts, 0);
  if (c.integer("result") == static_cast<int64_t>(Part::rows)) return rows;
  return move_axis(rows, 0, resolve_axis(axis, rows->rank()));
}

}  // namespace

void add_sequence_operators(OperatorTable& table) {
  table.add("Choose", 1, choose, kForeignDomain);
  table.add("Chunk", 1, chunk, kForeignDomain).reads("axis").flags("keepdims");
  table.add("ChunkCount", 1, chunk_count, kForeignDomain).reads("axis").ignores("keepdims");
  table.add("Join", 1, join_parts, kForeignDomain).reads("axis forms result").flags("new_axis");
}

}  // namespace reprise
