// A kernel under construction. A family supplies the anchor's algorithm; `read` and `write` carry
// whatever was fused before and after it.
#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "kernels/codegen/indexer.h"
#include "kernels/codegen/range_check.h"
#include "kernels/codegen/row_statistics.h"
#include "kernels/kernel.h"
#include "shader/fence.h"

namespace reprise {

using shader::Number;

/// How many invocations an update takes, or the copy of a cache whose elements fill whole vec4s.
Dim update_items(const Node& update);

/// The quantised level at `bit` of a word of `matrix`, a dequantize node, less its zero point.
Value centred_level(const Node& matrix, Value word, Value bit, Value zero);

class Emitter {
 public:
  Emitter(const Job& job, int threads);

  shader::Builder k;
  Indexer at;

  /// The group's number, in a launch of `groups`.
  Dim group(Dim groups);
  /// This invocation's number, in a launch of `count` that share nothing.
  Dim invocation(Dim count);

  /// An element of `x`, which is loaded or computed on the spot. `given` stands for the element of
  /// `placeholder` at the same index.
  Number read(Tensor x, const Index& index, Tensor placeholder = {}, const Number& given = {});
  /// The same with several placeholders, which are f32.
  Number read(Tensor x, const Index& index, std::span<const std::pair<Tensor, Value>> given);
  /// The root's element, from the anchor's.
  Number finish(const Index& index, const Number& anchor);

  /// While on, f16 tensors that are first met are bound as words, so that one load brings eight.
  void read_halves_as_words(bool on) { binds_words_ = on; }

  /// The element of a sibling product that goes with the next ones of the anchor.
  void provide(Tensor sibling, Value sum) { sibling_sums_[sibling->id] = sum; }
  /// Measures these rows of the job's prologue, if it has one. Every invocation must get here.
  void measure_prologue(std::span<const Dim> rows);
  /// Says which of those rows is read next.
  void select_row(size_t number) { selected_row_ = number; }
  /// Does one of the `update_items` of `node`.
  void update(Tensor node, Dim item);

  /// Stores consecutive elements of the root, at `flush`. Holding the stores back lets the loads
  /// of all the epilogues be under way together.
  void store(Dim offset, std::vector<Number> elements, Value condition = true);
  /// Finishes and stores `row` of the anchor at `columns` of its last axis.
  void write(const Index& row, std::span<const MaskedIndex> columns, std::span<const Value> values,
             Value condition = true);
  void flush();
  /// An element of the root that this same invocation has stored and flushed.
  Number read_result(Dim offset);

  /// From now on `write` leaves raw sums in the scratch tensor, in its part `split`.
  void write_partial(Dim split) { split_ = split; }
  Value read_partial(Dim offset);

  /// The first and the end of those of `count` rounds that this dispatch does. A long launch is
  /// then sliced by rounds, and not by workgroups.
  std::pair<Value, Value> rounds(Dim count);
  /// How often this invocation has been dispatched before, in a launch that `repeats`. Each counts
  /// for itself in the scratch tensor, so that all the dispatches can be the same command.
  Value count_dispatch(Dim invocation);
  /// In the launch before that one.
  void clear_count(Dim invocation);
  /// Of a job that `checks_range`. A failure goes to the error record.
  const RangeCheck& range_check() const;
  /// The data may spare the kernel most of its flops.
  void may_skip() { may_skip_ = true; }

  /// `reads` is how many elements it reads for each of the kernel's flops, if it does those.
  Launch launch(std::string kernel, std::string variant, double reads = 0);

 private:
  struct PendingStore {
    shader::Address address;
    std::vector<Number> elements;
    Value condition;
  };

  Number element(Tensor x, const Index& index);
  Number loaded(Tensor x, Dim offset);
  bool is_bound_as_words(Tensor x, bool wanted);
  Number packed(const Node& node, const Index& index);
  Number compute(const Node& node, const Index& index);
  RowStatistics statistics_of(const Node& norm, const Index& row);
  Number padded(const Node& node, const Index& index);
  Number joined_element(const Node& node, const Index& index);
  Number dequantized(const Node& node, const Index& index);
  Number gathered(const Node& node, const Index& index);
  Number size_element(const Node& node, const Index& index);
  void store_converted(const PendingStore& pending);
  void copy_vec4(Tensor node, Dim vec4);
  const shader::Storage& storage(KernelBinding binding, shader::Access access);
  shader::Address address(Dim offset);

  const Job& job_;
  Dim groups_ = 1;
  std::optional<std::pair<Dim, int>> rounds_;
  std::optional<RangeCheck> range_check_;
  bool may_skip_ = false;
  size_t longest_read_ = 0;  ///< in instructions
  std::optional<Dim> split_;
  std::map<int, Value> sibling_sums_;
  /// Until they are measured, a kernel may read the operand only to start its loads.
  std::vector<RowStatistics> prologue_rows_{RowStatistics()};
  size_t selected_row_ = 0;
  std::multimap<int, std::pair<Index, RowStatistics>> measured_alone_;
  std::vector<KernelBinding> bindings_;
  std::map<std::pair<KernelBinding::Kind, int>, shader::Storage> storages_;
  std::unordered_multimap<int, std::pair<Index, Number>> known_;  ///< during one `read`
  std::set<int> checked_;
  bool binds_words_ = false;
  std::map<int, bool> in_words_;
  std::vector<PendingStore> pending_;
};

}  // namespace reprise
