// A sequence is never built. What it would hold is followed from node to node, and each node that
// takes a tensor out of it reads that tensor's source.
#pragma once

#include "ops/foreign/replacement.h"
#include "ops/foreign/sequence_operators.h"

namespace reprise {

class SequenceRewrite {
 public:
  void replace(Replacement& r);

  /// Before the body of a Loop is rewritten.
  void enter_loop(const OnnxNode& loop, const ValueTable& values);
  /// After that, takes the sequences out of what `loop` carries. It gets outputs for them later,
  /// when a node needs what it collected.
  void leave_loop(Replacement& r, const std::shared_ptr<OnnxNode>& loop);

 private:
  /// Consecutive elements of a sequence.
  struct Span {
    enum class Kind : uint8_t {
      element,    ///< the tensor `value`
      chunks,     ///< the outputs of the SplitToSequence in `node`
      earlier,    ///< what the body's input `value` brings from earlier steps
      collected,  ///< `each_step`, for all the steps of the Loop in `node`
    };
    Kind kind = Kind::element;
    ValueId value = kAbsent;
    std::shared_ptr<OnnxNode> node;
    std::shared_ptr<const std::vector<Span>> each_step;
  };
  using Sequence = std::vector<Span>;

  const Sequence& sequence(const Replacement& r, ValueId id) const;
  void define(const Replacement& r, ValueId id, Sequence spans);
  /// The tensors of the node's first input. Declines unless each is known by itself.
  std::vector<ValueId> elements(const Replacement& r) const;
  void edit(Replacement& r);
  void read(Replacement& r);
  /// Appends to `r` the nodes that make `result` of `spans`, as the ConcatFromSequence `joiner`.
  static void join(Replacement& r, const Replacement& joiner, const Sequence& spans, ValueId result,
                   Part form);
  /// A new output of the Loop, with the rows of all that it collects.
  static ValueId collect(const Replacement& joiner, const Span& span);

  std::unordered_map<ValueId, Sequence> sequences_;
};

}  // namespace reprise
