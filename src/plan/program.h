// A compiled stage. It is immutable, holds no device handle, and serves every size that its guards
// allow.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "kernels/kernel.h"

namespace reprise {

struct Program {
  /// Something that kernels read or write.
  struct Tensor {
    enum class Place : uint8_t { input, output, weight, slot, error_record };
    Place place;
    int number = 0;  ///< which input, output, weight or slot
    Shape shape;
    int element_bits = 32;
    std::string name;  ///< of the node that makes it
    size_t first_step = 0;
    size_t last_step = 0;
    std::string label;  ///< the model's name for it, for a debugger. May be empty.
  };

  struct Binding {
    int tensor;
    int segment;
  };

  struct Dispatch {
    std::string kernel;
    std::string variant;
    int shader = 0;
    int parameters = -1;  ///< which of `parameter_blocks`
    Dim groups;
    std::vector<Binding> bindings;
    bool finishes_split = false;
    Cost cost;
    /// If it may run long, where its block holds the first and the end of the units that one submit
    /// does. The units are its `rounds` if it has any, and else its workgroups.
    int slice_parameter = -1;
    std::optional<Dim> rounds;
    Dim repeats = 1;
    bool prepares = false;  ///< for the next one
  };

  struct Variant {
    std::vector<Dispatch> dispatches;
    int scratch = -1;
  };

  struct Step {
    std::vector<Variant> variants;
    Dim measure;
    std::vector<Choice> choices;
    Dim flops;
    std::string op;                  ///< the ONNX operator at the kernel's core
    std::vector<std::string> nodes;  ///< every ONNX node fused into it, that one first
    std::vector<std::pair<DType, Shape>> operands;  ///< of the core; its result is last
    /// Which of `aliases` it makes the copy for. It is left out where the caller shares that one.
    int copies_alias = -1;
  };

  /// An input and an output that the caller may bind to one tensor, which is then updated in place.
  struct Alias {
    int input;
    int output;
  };

  struct Value {
    DType type;
    Shape shape;
  };

  /// A gather that reports positions out of range.
  struct Check {
    std::string node;
    Shape data;
    Shape positions;
    /// If every element of this input is a position on `axis`, the host can check them instead.
    int input = -1;
    int axis = 0;
    bool counts_from_end = true;
    std::string advice;
  };

  std::shared_ptr<const Symbols> symbols;
  std::vector<SymbolSource> symbol_sources;
  Limits limits;
  Pace pace;
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  std::vector<Alias> aliases;
  std::vector<Tensor> tensors;
  std::vector<WeightPtr> weights;
  int slots = 0;
  std::vector<shader::Source> shaders;
  std::vector<std::vector<Dim>> parameter_blocks;
  std::vector<Step> steps;
  std::map<uint32_t, Check> checks;  ///< by `ErrorRecord::node`
  bool checks_range = false;  ///< a run that writes the error record has to be done again in f32
  /// Shapes that are not stored, but that kernels count through all the same.
  std::vector<Shape> flattened;
  /// One sentence for each fusion that was not made, with the reason.
  std::vector<std::string> notes;
  std::string ir;  ///< only if asked for
};

struct CompileOptions {
  Target target;
  bool fuse = true;
  bool keep_ir = false;  ///< and a listing of each shader
  bool narrows = false;  ///< see `narrow_products`
};

Program compile(const Graph& graph, const CompileOptions& options);

/// Gives each intermediate tensor a slot that no other tensor uses during its life.
void assign_slots(Program& program);

}  // namespace reprise
