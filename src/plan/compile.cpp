// From a Graph to a Program.
#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/arithmetic.h"
#include "base/contains.h"
#include "base/error.h"
#include "base/parallel.h"
#include "kernels/codegen/bf16x3.h"
#include "passes/fusion.h"
#include "passes/passes.h"
#include "plan/aliases.h"
#include "plan/layout.h"
#include "plan/outline.h"
#include "plan/program.h"
#include "plan/submits.h"

namespace reprise {
namespace {

using Place = Program::Tensor::Place;

struct BlockHash {
  size_t operator()(const std::vector<Dim>& block) const {
    uint64_t hash = 0;
    for (const Dim parameter : block) hash = hash_combine(hash, parameter.hash());
    return hash;
  }
};

class Planner {
 public:
  Planner(Graph& graph, const CompileOptions& options)
      : graph_(graph),
        target_(options.target),
        fuses_(options.fuse),
        lists_(options.keep_ir),
        fusion_(fuse_kernels(graph, target_.limits, options.fuse)),
        aliases_(fusion_, target_.limits, options.fuse) {}

  Program plan() {
    program_.symbols = graph_.info()->symbols;
    program_.symbol_sources = graph_.info()->symbol_sources;
    program_.limits = target_.limits;
    program_.pace = target_.pace;
    for (const auto& [type, shape] : graph_.info()->inputs)
      program_.inputs.push_back({type, shape});
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      program_.outputs.push_back({graph_.outputs[i]->type, graph_.outputs[i]->shape});
      output_of_[aliases_.owner(fusion_.outputs[i])->id] = static_cast<int>(i);
    }
    for (const Tensor node : graph_.live_nodes()) {
      if (computes(node->primitive()))
        computing_.insert(node->origins.begin(), node->origins.end());
    }
    for (const Group& group : fusion_.groups) add_step(group);
    print_shaders();
    assign_slots(program_);
    program_.notes = std::exchange(graph_.info()->notes, {});
    std::ranges::move(fusion_.notes, std::back_inserter(program_.notes));
    return std::move(program_);
  }

 private:
  struct Stored {
    int tensor;
    shader::Format format;
  };

  /// A kernel whose shaders the Program has.
  struct Generated {
    Kernel kernel;
    /// For each launch of each schedule, with no bindings.
    std::vector<std::vector<Program::Dispatch>> dispatches;
  };

  int add_tensor(Program::Tensor tensor) {
    tensor.first_step = tensor.last_step = program_.steps.size();
    program_.tensors.push_back(std::move(tensor));
    return static_cast<int>(program_.tensors.size()) - 1;
  }

  std::string label_of(Tensor x, const Program::Tensor& tensor) const {
    const GraphInfo& source = *graph_.info();
    if (tensor.place == Place::input || tensor.place == Place::output) {
      const auto& names = tensor.place == Place::input ? source.input_names : source.output_names;
      return tensor.number < std::ssize(names) ? names[tensor.number] : "";
    }
    // Of the operators that a node computes, the last gives the result.
    return x->origins.empty() ? "" : source.operators[std::ranges::max(x->origins)].result;
  }

  void declare(Tensor x, bool widened, const std::string& name) {
    if (const Tensor owner = aliases_.owner(x); owner != x) {
      stored_[x->id] = stored_.at(owner->id);
      return;
    }
    shader::Format format{x->type, widened};
    Program::Tensor tensor{Place::slot, 0, x->shape, format.element_bits(), name};
    if (x->is(Primitive::input)) {
      tensor.place = Place::input;
      tensor.number = x->as<prim::Input>().number;
    } else if (x->is(Primitive::constant)) {
      tensor.place = Place::weight;
      tensor.number = static_cast<int>(program_.weights.size());
      program_.weights.push_back(x->weight());
    } else if (const auto output = output_of_.find(x->id); output != output_of_.end()) {
      tensor.place = Place::output;
      tensor.number = output->second;
    }
    tensor.label = label_of(x, tensor);
    checked_bytes(tensor, hints(x->shape), target_.limits);
    const Dim segments =
        ceil_divide(x->count(), target_.limits.binding_bytes * 8 / format.element_bits());
    format.segments = static_cast<int>(segments.hint());
    graph_.symbols().at_most(segments, format.segments);
    graph_.symbols().at_most(format.segments, segments);
    stored_[x->id] = {add_tensor(std::move(tensor)), format};
  }

  Program::Step describe(const Group& group) const {
    const Tensor core = group.anchor ? group.anchor : group.root;
    std::vector<int> origins = core->origins;
    std::set<int> others;
    for (const Tensor node : group.nodes) {
      // An operator's leftover movement is read by the kernels after it, which do none of its work.
      for (const int origin : node->origins) {
        if (computes(node->primitive()) || node->is(Primitive::gather) ||
            !computing_.contains(origin))
          others.insert(origin);
      }
    }
    origins.insert(origins.end(), others.begin(), others.end());
    Program::Step step{.op = "Identity"};
    for (const int origin : origins) {
      const GraphInfo::Operator& source = graph_.info()->operators[origin];
      if (step.nodes.empty()) step.op = source.type;
      if (!contains(step.nodes, source.name)) step.nodes.push_back(source.name);
    }
    const std::vector<Tensor>& operands = group.anchor ? core->inputs : group.reads;
    const size_t shown = core->is(Primitive::attention) ? prim::Attention::kLogits.position
                         : core->is(Primitive::matmul)  ? prim::MatMul::kShares.position
                                                        : operands.size();
    for (size_t i = 0; i < shown; ++i)
      step.operands.emplace_back(operands[i]->type, operands[i]->shape);
    step.operands.emplace_back(group.root->type, group.root->shape);
    return step;
  }

  void note_check(Tensor gather) {
    const auto& attributes = gather->as<prim::Gather>();
    Tensor positions = gather[prim::Gather::positions(0)];
    while (rearranges(positions->primitive())) positions = positions->inputs[0];
    const GraphInfo::Operator& source = graph_.info()->operators[gather->origins.at(0)];
    const bool direct = positions->is(Primitive::input) && attributes.axes.size() == 1;
    program_.checks[gather->id + 1] = {cat("node '", source.name, "' (", source.type, ')'),
                                       gather[prim::Gather::kData]->shape,
                                       positions->shape,
                                       direct ? positions->as<prim::Input>().number : -1,
                                       attributes.axes[0],
                                       attributes.bounds == Bounds::check,
                                       source.advice};
  }

  void add_step(const Group& group) {
    Program::Step step = describe(group);
    const std::string name = step.nodes.empty() ? step.op : step.nodes[0];
    for (const Tensor read : group.reads) {
      if (!stored_.contains(read->id)) declare(read, false, name);
      program_.tensors[stored_[read->id].tensor].last_step = program_.steps.size();
    }
    // Without fusion an operator's own steps are stored too, and rounding those would be wrong.
    const bool unrounded =
        !fuses_ && is_float(group.root->type) && !output_of_.contains(group.root->id);
    const bool shares_words = group.anchor && is_packed(group.root->type, target_.limits) &&
                              !(is_byte(group.root->type) && stores_vec4s(*group.anchor));
    declare(group.root, unrounded || shares_words, name);
    for (const Tensor output : group.fused.side_outputs) declare(output, false, name);
    if (group.fused.converted) declare(group.fused.converted, false, name);
    program_.checks_range |= group.fused.checks_range;
    for (const Tensor node : group.nodes) {
      if (node->is_checked_gather()) note_check(node);
      note_flattened(node);
    }
    const Job job{target_, group.root, group.anchor,
                  [&](Tensor x) {
                    const auto found = stored_.find(x->id);
                    return found == stored_.end() ? std::nullopt
                                                  : std::optional(found->second.format);
                  },
                  group.fused};
    const Outline outline(group, job);
    if (const auto known = generated_.find(outline); known != generated_.end()) {
      add_variants(step, known->second, name,
                   [&](Tensor x) { return outline.counterpart(known->first, x); });
    } else {
      Generated made = generate(job, name, step.op);
      add_variants(step, made, name, std::identity());
      if (outline.describes(made.kernel)) generated_.emplace(outline, std::move(made));
    }
    if (const int input = aliases_.input_of(group.root);
        input >= 0 && output_of_.contains(group.root->id)) {
      step.copies_alias = static_cast<int>(program_.aliases.size());
      program_.aliases.push_back({input, output_of_[group.root->id]});
    }
    program_.steps.push_back(std::move(step));
  }

  Generated generate(const Job& job, const std::string& name, const std::string& op) {
    Generated made{make_kernel(job)};
    for (Schedule& schedule : made.kernel.schedules) {
      std::vector<Program::Dispatch>& dispatches = made.dispatches.emplace_back();
      for (Launch& launch : schedule.launches) {
        support_only(std::ssize(launch.bindings) <= target_.limits.storage_bindings, "node '", name,
                     "' (", op, ") needs ", launch.bindings.size(), " bindings of ",
                     target_.limits.binding_bytes, " bytes for ", hints(job.root->shape),
                     ", and the device has ", target_.limits.storage_bindings);
        dispatches.push_back(
            dispatch_of(launch, !dispatches.empty() && !dispatches[0].prepares, made.kernel.flops));
      }
    }
    return made;
  }

  /// `own` gives this step's tensor for each that the kernel was generated with.
  void add_variants(Program::Step& step, const Generated& made, const std::string& name,
                    const std::function<Tensor(Tensor)>& own) {
    for (const Schedule& schedule : made.kernel.schedules) {
      Program::Variant variant{made.dispatches[step.variants.size()]};
      if (schedule.scratch_floats != 0)
        variant.scratch = add_tensor({Place::slot, 0, {schedule.scratch_floats}, 32, name});
      for (size_t i = 0; i < schedule.launches.size(); ++i) {
        for (const auto& [kind, tensor, segment] : schedule.launches[i].bindings) {
          const int bound = tensor ? stored_.at(own(tensor)->id).tensor
                            : kind == KernelBinding::Kind::error_record ? error_record()
                                                                        : variant.scratch;
          // A kernel that looks past what its group reads must not find that memory reused.
          if (tensor) program_.tensors[bound].last_step = program_.steps.size();
          variant.dispatches[i].bindings.push_back({bound, segment});
        }
      }
      step.variants.push_back(std::move(variant));
    }
    step.measure = made.kernel.measure;
    step.choices = made.kernel.choices;
    step.flops = made.kernel.flops;
  }

  int error_record() {
    if (error_record_ < 0)
      error_record_ = add_tensor({Place::error_record, 0, {sizeof(ErrorRecord) / 4}});
    return error_record_;
  }

  void note_flattened(Tensor node) {
    const auto note = [&](Dim count, const Shape& shape) {
      if (count.range().high > kMaxElements && noted_.insert(count.hash()).second)
        program_.flattened.push_back(shape);
    };
    if (node->is(Primitive::reshape)) note(node->count(), node->shape);
    for (const Dim size : node->shape) note(size, {size});
  }

  /// A dispatch that is always short keeps its workgroups' numbers as they are.
  void allow_slices(Launch& launch, Program::Dispatch& dispatch, Dim flops) const {
    if (launch.rounds) {
      std::tie(dispatch.rounds, dispatch.slice_parameter) = *launch.rounds;
    } else if (may_run_long(program_, dispatch, flops)) {
      dispatch.slice_parameter = launch.module.first_group = launch.module.parameters;
      launch.module.parameters += 2;
      launch.parameters.resize(launch.module.parameters, 0);
    }
  }

  Program::Dispatch dispatch_of(Launch& launch, bool finishes_split, Dim flops) {
    Program::Dispatch dispatch{launch.kernel, launch.variant};
    dispatch.groups = launch.groups;
    dispatch.finishes_split = finishes_split;
    dispatch.prepares = launch.prepares;
    dispatch.repeats = launch.repeats;
    dispatch.cost = launch.cost;
    allow_slices(launch, dispatch, flops);
    dispatch.shader = static_cast<int>(unprinted_.size());
    unprinted_.emplace_back(cat(launch.kernel, ' ', launch.variant), std::move(launch.module));
    if (auto& blocks = program_.parameter_blocks; !launch.parameters.empty()) {
      dispatch.parameters =
          block_of_.emplace(launch.parameters, static_cast<int>(blocks.size())).first->second;
      if (dispatch.parameters == std::ssize(blocks)) blocks.push_back(launch.parameters);
    }
    return dispatch;
  }

  /// Until now a dispatch's shader is a position in `unprinted_`.
  void print_shaders() {
    std::vector<shader::Source> sources(unprinted_.size());
    const auto print = [&](size_t i) {
      const auto& [kernel, module] = unprinted_[i];
      sources[i] = target_.print(module);
      sources[i].kernel = kernel;
      if (lists_) sources[i].listing = target_.list ? target_.list(module).code : sources[i].code;
    };
    parallel_for(sources.size(), print, std::clamp<size_t>(sources.size() / 4, 1, 8));
    std::unordered_map<std::string_view, int> by_code;
    std::vector<int> numbers;
    for (const shader::Source& source : sources) {
      const auto [known, is_new] = by_code.emplace(source.code, static_cast<int>(by_code.size()));
      if (is_new) program_.shaders.push_back(source);
      numbers.push_back(known->second);
    }
    for (Program::Step& step : program_.steps) {
      for (Program::Variant& variant : step.variants) {
        for (Program::Dispatch& dispatch : variant.dispatches)
          dispatch.shader = numbers[dispatch.shader];
      }
    }
  }

  Graph& graph_;
  const Target& target_;
  bool fuses_;
  bool lists_;
  Fusion fusion_;
  Aliases aliases_;
  Program program_;
  std::unordered_map<int, int> output_of_;
  std::unordered_map<int, Stored> stored_;
  std::unordered_map<Outline, Generated, Outline::Hash> generated_;
  std::vector<std::pair<std::string, shader::Module>> unprinted_;  ///< each with its kernel
  std::unordered_map<std::vector<Dim>, int, BlockHash> block_of_;
  std::unordered_set<uint64_t> noted_;
  std::unordered_set<int> computing_;  ///< the operators that do more than move data
  int error_record_ = -1;
};

}  // namespace

Program compile(const Graph& graph, const CompileOptions& options) {
  GraphPtr optimized = options.fuse ? optimize(graph, options.target.limits)
                                    : rewrite(graph, [](Tensor, Tensor copy) { return copy; });
  if (options.fuse && options.narrows)
    optimized = narrow_products(std::move(optimized), options.target.limits);
  if (options.fuse && prefers_bf16x3(options.target) && !options.target.rounds_operands)
    optimized = split_ahead(*optimized);
  if (options.fuse && options.target.rounds_to_bytes)
    optimized = quantize_activations(std::move(optimized), options.target.limits);
  verify(*optimized);
  Program program = Planner(*optimized, options).plan();
  if (options.keep_ir) program.ir = to_string(*optimized);
  return program;
}

}  // namespace reprise
