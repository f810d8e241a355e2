// What a lowering function sees of its node.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "ir/build.h"
#include "ir/contents.h"
#include "onnx/subgraph.h"

namespace reprise {

/// Thrown when a node needs a value that only the device can compute. The stage ends before it.
struct AwaitsDevice : std::exception {};

class Context {
 public:
  Context(const OnnxNode& node, std::vector<Tensor> inputs, Graph& graph, Contents& contents)
      : node_(node), inputs_(std::move(inputs)), graph_(graph), contents_(contents) {}

  /// The context of another node that is lowered as a part of this one.
  Context for_node(const OnnxNode& node, std::vector<Tensor> inputs) const {
    return {node, std::move(inputs), graph_, contents_};
  }

  const OnnxNode& node() const { return node_; }
  Graph& graph() const { return graph_; }
  Symbols& symbols() const { return graph_.symbols(); }
  int version() const { return node_.version; }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const {
    return output < output_count() && node_.outputs[output] != kAbsent;
  }

  /// Null where an optional input is left out.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input]; }
  Tensor operator[](size_t input) const;
  // These two give null for an input that is left out.
  Tensor optional(size_t input) const { return has(input) ? inputs_[input] : Tensor(); }
  /// An input that must hold one value, as a scalar.
  Tensor single(size_t input) const;

  // The values of a small input. `integers` and `reals` guard the exact values of this run.
  std::vector<Dim> dims(size_t input) const;
  Dim dim(size_t input) const;
  /// As their `float_bits`, for a Formula.
  std::vector<Dim> floats(size_t input) const;
  /// Lengths that fit 32 bits, from `input` or else the attribute `name`.
  std::vector<Dim> amounts(size_t input, std::string_view name) const;
  std::vector<int64_t> integers(size_t input) const;
  std::vector<double> reals(size_t input) const;
  /// Whether `dims` loses nothing of an input that holds floats.
  bool is_whole(size_t input) const;

  // Attributes.
  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const;
  /// The node is declined unless it is 0 or 1.
  bool flag(std::string_view name, bool otherwise = false) const;
  double real(std::string_view name, double otherwise) const;
  std::string text(std::string_view name, std::string otherwise) const;
  /// A text. The node is declined unless it is one of `known`.
  std::string choice(std::string_view name, std::string otherwise,
                     std::initializer_list<std::string_view> known) const;
  std::vector<int64_t> integers(std::string_view name, std::vector<int64_t> otherwise = {}) const;
  std::vector<float> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  DType type(std::string_view name) const;

  /// A list that older opsets give as the attribute `name` and newer ones as `input`.
  std::vector<int64_t> list(std::string_view name, size_t input) const;

  /// What the error adds when one of this node's positions is out of range.
  void advise(std::string advice) const {
    graph_.info()->operators.back().advice = std::move(advice);
  }

 private:
  template <class T>
  T attribute(std::string_view name, T otherwise) const;
  std::vector<Element> elements(size_t input) const;

  const OnnxNode& node_;
  std::vector<Tensor> inputs_;
  Graph& graph_;
  Contents& contents_;
};

/// `axis` counted from the front, checked against `rank`.
int resolve_axis(int64_t axis, int rank);
/// The same for several, which must differ.
std::vector<int> resolve_axes(const std::vector<int64_t>& axes, int rank);
/// The axes from `first` up to, but not including, `last`.
std::vector<int> axes_between(int first, int last);
/// `x` without `axes`, which have size 1.
Tensor squeeze(Tensor x, const std::vector<int>& axes);
/// A vector reshaped so that it broadcasts along `axis` of a tensor of `rank`.
Tensor along(Tensor vector, int axis, int rank);

void require_rank(Tensor x, int least, int most = INT32_MAX);

}  // namespace reprise
