// The SPIR-V printer: a module's control flow and its accesses to memory.
#include <utility>

#include "shader/spirv/arithmetic.h"

namespace reprise::shader {
namespace spirv {
namespace {

class Printer {
 public:
  explicit Printer(const Module& module)
      : module_(module), usage_(analyze(module)), ids_(module.instructions.size()) {}

  std::string print() {
    const Id nothing = out_.type(spv::OpTypeVoid);
    const Id main = out_.new_id();
    out_.write(
        Section::variables, spv::OpFunction,
        {nothing, main, spv::FunctionControlMaskNone, out_.type(spv::OpTypeFunction, {nothing})});
    out_.write(Section::variables, spv::OpLabel, {out_.new_id()});
    thread_ = local_index();
    for (size_t id = 0; id < ids_.size(); ++id) {
      if (usage_.placement[id] != Placement::own_line) continue;
      const Instruction& in = module_.instructions[id];
      if (has_branched_ && in.op != Op::end) start_block(out_.new_id());
      ids_[id] = is_statement(in.op) ? statement(in) : expression(in);
      if (module_.names[id] != nullptr) out_.name(ids_[id], module_.names[id]);
    }
    branch(spv::OpReturn, {});
    write(spv::OpFunctionEnd, {});
    globals_.declare_entry(main);
    return out_.finish();
  }

 private:
  /// A `when` or a loop that has not ended.
  struct Construct {
    Id merge;
    const Instruction* loop = nullptr;
    Id header = 0;
    Id latch = 0;
    Id counter = 0;
  };

  void write(spv::Op op, const Words& operands) { out_.write(Section::body, op, operands); }
  Id word(spv::Op op, Id a, Id b) { return out_.value(op, globals_.type(Type::u32), {a, b}); }

  /// Ends the block, unless a `leave` or a `stop` has.
  void branch(spv::Op op, const Words& operands) {
    if (!std::exchange(has_branched_, true)) write(op, operands);
  }
  void start_block(Id label) {
    write(spv::OpLabel, {label});
    has_branched_ = false;
  }

  Id operand(const Instruction& in, size_t n) {
    const int id = in.operands[n];
    const Instruction& made = module_.instructions[id];
    if (made.op == Op::loop) return out_.value(spv::OpLoad, globals_.type(made.type), {ids_[id]});
    return usage_.placement[id] == Placement::inlined ? expression(made) : ids_[id];
  }
  Words operands(const Instruction& in, size_t first = 0) {
    Words ids;
    for (size_t n = first; n < in.operands.size() && in.operands[n] >= 0; ++n)
      ids.push_back(operand(in, n));
    return ids;
  }

  // Nothing else promises how a workgroup's invocations are dealt to its subgroups.
  Id local_index() {
    if (module_.subgroup == 0) return globals_.built_in(spv::BuiltInLocalInvocationIndex);
    const Id subgroup = globals_.built_in(spv::BuiltInSubgroupId);
    const Id first = word(spv::OpIMul, subgroup, globals_.number(module_.subgroup));
    return word(spv::OpIAdd, first, globals_.built_in(spv::BuiltInSubgroupLocalInvocationId));
  }

  Id group_index() {
    const Id row = globals_.built_in(spv::BuiltInWorkgroupId, 1);
    const Id before = word(spv::OpIMul, row, globals_.built_in(spv::BuiltInNumWorkgroups, 0));
    const Id index = word(spv::OpIAdd, globals_.built_in(spv::BuiltInWorkgroupId, 0), before);
    if (module_.first_group < 0) return index;
    return word(spv::OpIAdd, index, globals_.parameter(module_.first_group));
  }

  Type stored(const Instruction& in) const { return module_.declarations[in.number].type; }
  Id read(const Instruction& in, Id type, const Words& indices) {
    const Id address = globals_.address(in.number, type, indices);
    return out_.value(spv::OpLoad, type, joined({address}, globals_.access(in.number, false)));
  }
  /// The index of one element of a vec4, in a memory of scalars.
  Id lane_of(Id vec4, uint32_t lane) {
    const Id first = word(spv::OpIMul, vec4, globals_.number(4));
    return word(spv::OpIAdd, first, globals_.number(lane));
  }

  Id load(const Instruction& in) {
    const Id index = operand(in, 0);
    const uint32_t lanes = in.op == Op::load ? 1 : 4;
    const Id element = globals_.type(stored(in));
    const Id whole = globals_.type(stored(in), lanes);
    Id value = 0;
    if (usage_.in_vec4s[in.number] == (lanes == 4)) {
      value = read(in, whole, {index});
    } else if (lanes == 1) {
      value = read(in, element,
                   {word(spv::OpShiftRightLogical, index, globals_.number(2)),
                    word(spv::OpBitwiseAnd, index, globals_.number(3))});
    } else {
      Words parts(lanes);
      for (uint32_t i = 0; i < lanes; ++i) parts[i] = read(in, element, {lane_of(index, i)});
      value = out_.value(spv::OpCompositeConstruct, whole, parts);
    }
    if (stored(in) != Type::f16) return value;
    return out_.value(spv::OpFConvert, globals_.type(Type::f32, lanes), {value});
  }

  void store(const Instruction& in) {
    const Id index = operand(in, 0);
    const Id element = globals_.type(stored(in));
    Words values = operands(in, 1);
    if (stored(in) == Type::f16) {
      for (Id& value : values) value = out_.value(spv::OpFConvert, element, {value});
    }
    const auto put = [&](Id type, Id at, Id value) {
      const Id address = globals_.address(in.number, type, {at});
      write(spv::OpStore, joined({address, value}, globals_.access(in.number, true)));
    };
    if (in.op == Op::store) return put(element, index, values[0]);
    if (usage_.in_vec4s[in.number]) {
      const Id vec4 = globals_.type(stored(in), 4);
      return put(vec4, index, out_.value(spv::OpCompositeConstruct, vec4, values));
    }
    for (uint32_t lane = 0; lane < 4; ++lane) put(element, lane_of(index, lane), values[lane]);
  }

  /// The operands that say where a matrix is: its address, its layout and its stride.
  Words matrix_place(const Instruction& in) {
    const bool in_vec4s = usage_.in_vec4s[in.number];
    const Id vec4 = operand(in, 0);
    const uint32_t pitch = module_.instructions[in.operands[1]].number;
    const bool by_columns = module_.instructions[in.operands[2]].number != 0;
    const Words place{
        globals_.address(in.number, globals_.type(stored(in), in_vec4s ? 4 : 1),
                         {in_vec4s ? vec4 : lane_of(vec4, 0)}),
        globals_.literal(Type::i32, by_columns ? spv::CooperativeMatrixLayoutColumnMajorKHR
                                               : spv::CooperativeMatrixLayoutRowMajorKHR),
        globals_.number(in_vec4s ? pitch : 4 * pitch)};
    return joined(place, globals_.access(in.number, in.op == Op::store_matrix));
  }

  Id expression(const Instruction& in) {
    switch (in.op) {
      case Op::literal:
        return globals_.literal(in.type, in.number);
      case Op::local_index:
        return thread_;
      case Op::group_index:
        return group_index();
      case Op::unknown_zero: {
        // A grid has one layer. A compiler may know that a layer's number has few bits.
        const Id layer = globals_.built_in(spv::BuiltInWorkgroupId, 2);
        return word(spv::OpISub, globals_.number(0), layer);
      }
      case Op::parameter:
        return globals_.parameter(in.number);
      case Op::load:
      case Op::load_vec4:
        return load(in);
      default:
        break;
    }
    const Id type = globals_.type(in.type);
    if (in.op == Op::read) return out_.value(spv::OpLoad, type, {ids_[in.operands[0]]});
    if (in.op == Op::load_matrix)
      return out_.value(spv::OpCooperativeMatrixLoadKHR, type, matrix_place(in));
    const Words given = operands(in);
    if (in.op != Op::shuffle_xor) return arithmetic_.compute(in, given);
    out_.require(spv::CapabilityGroupNonUniformShuffle);
    return out_.value(spv::OpGroupNonUniformShuffleXor, type,
                      joined({globals_.number(spv::ScopeSubgroup)}, given));
  }

  Id variable(const Instruction& in) {
    const Id id = out_.new_id();
    const Id pointer = globals_.pointer(spv::StorageClassFunction, globals_.type(in.type));
    out_.write(Section::variables, spv::OpVariable, {pointer, id, spv::StorageClassFunction});
    write(spv::OpStore, {id, operand(in, 0)});
    return id;
  }

  void enter_if(Id condition, Id merge) {
    const Id body = out_.new_id();
    branch(spv::OpBranchConditional, {condition, body, merge});
    start_block(body);
  }

  void begin_when(const Instruction& in) {
    const Id condition = operand(in, 0);
    open_.push_back({out_.new_id()});
    write(spv::OpSelectionMerge, {open_.back().merge, spv::SelectionControlMaskNone});
    enter_if(condition, open_.back().merge);
  }

  Id begin_loop(const Instruction& in) {
    const Construct loop{out_.new_id(), &in, out_.new_id(), out_.new_id(), variable(in)};
    const Id test = out_.new_id();
    branch(spv::OpBranch, {loop.header});
    start_block(loop.header);
    write(spv::OpLoopMerge, {loop.merge, loop.latch, spv::LoopControlMaskNone});
    branch(spv::OpBranch, {test});
    start_block(test);
    const Words compared{out_.value(spv::OpLoad, globals_.type(Type::u32), {loop.counter}),
                         operand(in, 1)};
    enter_if(out_.value(spv::OpULessThan, globals_.type(Type::boolean), compared), loop.merge);
    return open_.emplace_back(loop).counter;
  }

  void end() {
    const Construct last = open_.back();
    open_.pop_back();
    branch(spv::OpBranch, {last.loop != nullptr ? last.latch : last.merge});
    if (last.loop != nullptr) {
      start_block(last.latch);
      const Id counter = out_.value(spv::OpLoad, globals_.type(Type::u32), {last.counter});
      write(spv::OpStore, {last.counter, word(spv::OpIAdd, counter, operand(*last.loop, 2))});
      branch(spv::OpBranch, {last.header});
    }
    start_block(last.merge);
  }

  void leave() {
    auto innermost = open_.rbegin();
    while (innermost->loop == nullptr) ++innermost;
    branch(spv::OpBranch, {innermost->merge});
  }

  void barrier(spv::Scope scope) {
    write(spv::OpControlBarrier, {globals_.number(scope), globals_.number(scope),
                                  globals_.number(spv::MemorySemanticsAcquireReleaseMask |
                                                  spv::MemorySemanticsWorkgroupMemoryMask)});
  }

  /// Returns the variable that it declares, if any.
  Id statement(const Instruction& in) {
    switch (in.op) {
      case Op::variable:
        return variable(in);
      case Op::loop:
        return begin_loop(in);
      case Op::assign:
        write(spv::OpStore, {ids_[in.operands[0]], operand(in, 1)});
        break;
      case Op::store_matrix: {
        Words place = matrix_place(in);
        place.insert(place.begin() + 1, operand(in, 3));
        write(spv::OpCooperativeMatrixStoreKHR, place);
        break;
      }
      case Op::when:
        begin_when(in);
        break;
      case Op::end:
        end();
        break;
      case Op::leave:
        leave();
        break;
      case Op::barrier:
      case Op::subgroup_barrier:
        barrier(in.op == Op::barrier ? spv::ScopeWorkgroup : spv::ScopeSubgroup);
        break;
      case Op::stop:
        branch(spv::OpReturn, {});
        break;
      default:
        store(in);
    }
    return 0;
  }

  const Module& module_;
  Usage usage_;
  Words ids_;  ///< of each instruction's result, or its variable
  Writer out_;
  Globals globals_{out_, module_, usage_};
  Arithmetic arithmetic_{out_, globals_, module_};
  Id thread_ = 0;
  std::vector<Construct> open_;
  bool has_branched_ = false;
};

}  // namespace
}  // namespace spirv

Source print_spirv(const Module& module) {
  return source_of(module, spirv::Printer(module).print(), "spv");
}

}  // namespace reprise::shader
