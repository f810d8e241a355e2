#include "shader/spirv/globals.h"

namespace reprise::shader::spirv {

Globals::Globals(Writer& out, const Module& module, const Usage& usage)
    : out_(out), module_(module) {
  out_.require(spv::CapabilityShader);
  if (module.parameters > 0) {
    const Words vec4s{type(Type::u32, 4), number((module.parameters + 3) / 4)};
    const Id array = out_.new_id();
    out_.write(Section::globals, spv::OpTypeArray, joined({array}, vec4s));
    parameters_ = bind(spv::StorageClassUniform, array, 16);
    out_.name(parameters_, "sizes");
  }
  for (size_t i = 0; i < module.declarations.size(); ++i) {
    arrays_.push_back(declare(module.declarations[i], usage.in_vec4s[i] ? 4 : 1));
    out_.name(arrays_.back(), module.declarations[i].name);
  }
}

Id Globals::type(Type type, uint32_t lanes) {
  if (lanes > 1) return out_.type(spv::OpTypeVector, {this->type(type), lanes});
  const MatrixUnit& unit = module_.matrix;
  const int depth = unit.depth_of(module_.matrix_type);
  const auto matrix = [&](Id element, int rows, int columns, spv::CooperativeMatrixUse use) {
    return out_.type(spv::OpTypeCooperativeMatrixKHR, {element, number(spv::ScopeSubgroup),
                                                       number(rows), number(columns), number(use)});
  };
  switch (type) {
    case Type::boolean:
      return out_.type(spv::OpTypeBool);
    case Type::u32:
    case Type::i32:
      return out_.type(spv::OpTypeInt, {32, type == Type::i32 ? 1U : 0U});
    case Type::f32:
      return out_.type(spv::OpTypeFloat, {32});
    case Type::f16:
      out_.require(spv::CapabilityFloat16);
      return out_.type(spv::OpTypeFloat, {16});
    case Type::left_matrix:
      return matrix(matrix_element(), unit.rows, depth, spv::CooperativeMatrixUseMatrixAKHR);
    case Type::right_matrix:
      return matrix(matrix_element(), depth, unit.columns, spv::CooperativeMatrixUseMatrixBKHR);
    default:
      return matrix(this->type(module_.matrix_type == MatrixType::i8 ? Type::i32 : Type::f32),
                    unit.rows, unit.columns, spv::CooperativeMatrixUseMatrixAccumulatorKHR);
  }
}

Id Globals::matrix_element() {
  if (module_.matrix_type == MatrixType::f16) return type(Type::f16);
  if (module_.matrix_type == MatrixType::i8) {
    out_.require(spv::CapabilityInt8);
    return out_.type(spv::OpTypeInt, {8, 1});
  }
  out_.require(spv::CapabilityBFloat16TypeKHR);
  out_.require(spv::CapabilityBFloat16CooperativeMatrixKHR);
  return out_.type(spv::OpTypeFloat, {16, word_of(spv::FPEncodingBFloat16KHR)});
}

Id Globals::pointer(spv::StorageClass storage, Id to) {
  return out_.type(spv::OpTypePointer, {word_of(storage), to});
}

Id Globals::literal(Type type, uint32_t bits) {
  if (type != Type::boolean) return out_.constant(spv::OpConstant, this->type(type), {bits});
  return out_.constant(bits != 0 ? spv::OpConstantTrue : spv::OpConstantFalse, this->type(type));
}

Id Globals::variable(spv::StorageClass storage, Id type) {
  const Words operands{pointer(storage, type), variables_.emplace_back(out_.new_id()),
                       word_of(storage)};
  out_.write(Section::globals, spv::OpVariable, operands);
  return variables_.back();
}

// An array with a stride is a type of its own, since workgroup memory may have no layout.
Id Globals::bind(spv::StorageClass storage, Id array, uint32_t stride) {
  out_.decorate(array, spv::DecorationArrayStride, {stride});
  const Id block = out_.type(spv::OpTypeStruct, {array});
  out_.decorate(block, spv::DecorationBlock);
  out_.write(Section::decorations, spv::OpMemberDecorate, {block, 0, spv::DecorationOffset, 0});
  const Id id = variable(storage, block);
  out_.decorate(id, spv::DecorationDescriptorSet, {0});
  out_.decorate(id, spv::DecorationBinding, {bindings_++});
  return id;
}

Id Globals::declare(const Declaration& memory, uint32_t lanes) {
  const Id element = type(memory.type, lanes);
  if (memory.access == Access::shared) {
    const Id length = number(static_cast<uint32_t>(memory.length) / lanes);
    return variable(spv::StorageClassWorkgroup, out_.type(spv::OpTypeArray, {element, length}));
  }
  if (memory.type == Type::f16) out_.require(spv::CapabilityStorageBuffer16BitAccess);
  const Id array = out_.new_id();
  out_.write(Section::globals, spv::OpTypeRuntimeArray, {array, element});
  const Id id =
      bind(spv::StorageClassStorageBuffer, array, lanes * (memory.type == Type::f16 ? 2 : 4));
  // Some drivers look for these on the variable, and some on its member.
  const auto qualify = [&](spv::Decoration decoration) {
    out_.decorate(id, decoration);
    out_.write(Section::decorations, spv::OpMemberDecorate,
               {out_.type(spv::OpTypeStruct, {array}), 0, word_of(decoration)});
  };
  qualify(spv::DecorationRestrict);
  if (memory.access == Access::read) qualify(spv::DecorationNonWritable);
  return id;
}

Id Globals::built_in(spv::BuiltIn name, int axis) {
  Id& input = built_ins_[name];
  if (input == 0) {
    input = variable(spv::StorageClassInput, type(Type::u32, axis < 0 ? 1 : 3));
    out_.decorate(input, spv::DecorationBuiltIn, {word_of(name)});
  }
  const Id word = type(Type::u32);
  if (axis < 0) return out_.value(spv::OpLoad, word, {input});
  const Id to_word = pointer(spv::StorageClassInput, word);
  return out_.value(spv::OpLoad, word,
                    {out_.value(spv::OpAccessChain, to_word, {input, number(axis)})});
}

Id Globals::parameter(uint32_t n) {
  const Id word = type(Type::u32);
  const Id to_word = pointer(spv::StorageClassUniform, word);
  const Words path{parameters_, number(0), number(n / 4), number(n % 4)};
  return out_.value(spv::OpLoad, word, {out_.value(spv::OpAccessChain, to_word, path)});
}

Id Globals::address(uint32_t declaration, Id element, const Words& indices) {
  const bool shared = module_.declarations[declaration].access == Access::shared;
  Words path{arrays_[declaration]};
  if (!shared) path.push_back(number(0));
  return out_.value(
      spv::OpAccessChain,
      pointer(shared ? spv::StorageClassWorkgroup : spv::StorageClassStorageBuffer, element),
      joined(std::move(path), indices));
}

// Matrices need Vulkan's memory model, in which a barrier orders only the accesses that say so.
Words Globals::access(uint32_t declaration, bool writes) {
  if (!module_.matrix || module_.declarations[declaration].access != Access::shared) return {};
  const auto direction =
      writes ? spv::MemoryAccessMakePointerAvailableMask : spv::MemoryAccessMakePointerVisibleMask;
  return {word_of(spv::MemoryAccessNonPrivatePointerMask | direction), number(spv::ScopeWorkgroup)};
}

void Globals::declare_entry(Id function) {
  const auto write = [&](spv::Op op, const Words& words) {
    out_.write(Section::header, op, words);
  };
  if (module_.subgroup > 0) out_.require(spv::CapabilityGroupNonUniform);
  if (module_.matrix) {
    out_.require(spv::CapabilityVulkanMemoryModel);
    out_.require(spv::CapabilityCooperativeMatrixKHR);
    write(spv::OpExtension, with_string({}, "SPV_KHR_cooperative_matrix"));
    if (module_.matrix_type == MatrixType::bf16)
      write(spv::OpExtension, with_string({}, "SPV_KHR_bfloat16"));
  }
  write(spv::OpExtInstImport, with_string({functions_}, "GLSL.std.450"));
  write(spv::OpMemoryModel,
        {spv::AddressingModelLogical,
         word_of(module_.matrix ? spv::MemoryModelVulkan : spv::MemoryModelGLSL450)});
  write(spv::OpEntryPoint,
        joined(with_string({spv::ExecutionModelGLCompute, function}, "main"), variables_));
  write(spv::OpExecutionMode,
        {function, spv::ExecutionModeLocalSize, static_cast<uint32_t>(module_.threads), 1, 1});
  const auto control_floats = [&](spv::Capability needed, spv::ExecutionMode mode, uint32_t bits) {
    out_.require(needed);
    write(spv::OpExecutionMode, {function, word_of(mode), bits});
  };
  if (module_.keeps_specials) {
    control_floats(spv::CapabilitySignedZeroInfNanPreserve,
                   spv::ExecutionModeSignedZeroInfNanPreserve, 32);
  }
  if (module_.rounds_halves) {
    control_floats(spv::CapabilityRoundingModeRTE, spv::ExecutionModeRoundingModeRTE, 16);
    control_floats(spv::CapabilityDenormPreserve, spv::ExecutionModeDenormPreserve, 16);
  }
}

}  // namespace reprise::shader::spirv
