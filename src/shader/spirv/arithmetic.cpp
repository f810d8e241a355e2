#include "shader/spirv/arithmetic.h"

#include <spirv/unified1/GLSL.std.450.h>

#include <bit>

#include "base/error.h"

namespace reprise::shader::spirv {
namespace {

using namespace spv;

/// For operands of bool, u32, i32 and f32. Zero where there is none.
using Codes = std::array<uint32_t, 4>;

/// From `add` to `invert`.
constexpr std::array kOperators{
    Codes{0, OpIAdd, OpIAdd, OpFAdd},
    Codes{0, OpISub, OpISub, OpFSub},
    Codes{0, OpIMul, OpIMul, OpFMul},
    Codes{0, OpUDiv, OpSDiv, OpFDiv},
    Codes{0, OpUMod, OpSRem, 0},
    Codes{OpLogicalAnd, OpBitwiseAnd, OpBitwiseAnd, 0},
    Codes{OpLogicalOr, OpBitwiseOr, OpBitwiseOr, 0},
    Codes{OpLogicalNotEqual, OpBitwiseXor, OpBitwiseXor, 0},
    Codes{0, OpShiftLeftLogical, OpShiftLeftLogical, 0},
    Codes{0, OpShiftRightLogical, OpShiftRightArithmetic, 0},
    Codes{OpLogicalEqual, OpIEqual, OpIEqual, OpFOrdEqual},
    Codes{0, OpULessThan, OpSLessThan, OpFOrdLessThan},
    Codes{0, OpULessThanEqual, OpSLessThanEqual, OpFOrdLessThanEqual},
    Codes{0, OpSNegate, OpSNegate, OpFNegate},
    Codes{OpLogicalNot, OpNot, OpNot, 0},
};

/// From `min` to `trunc`.
constexpr std::array kFunctions{
    Codes{0, GLSLstd450UMin, GLSLstd450SMin, GLSLstd450FMin},
    Codes{0, GLSLstd450UMax, GLSLstd450SMax, GLSLstd450FMax},
    Codes{0, 0, 0, GLSLstd450Fma},
    Codes{0, 0, GLSLstd450SAbs, GLSLstd450FAbs},
    Codes{0, 0, 0, GLSLstd450Exp},
    Codes{0, 0, 0, GLSLstd450Exp2},
    Codes{0, 0, 0, GLSLstd450Log},
    Codes{0, 0, 0, GLSLstd450Log2},
    Codes{0, 0, 0, GLSLstd450Sqrt},
    Codes{0, 0, 0, GLSLstd450Floor},
    Codes{0, 0, 0, GLSLstd450Ceil},
    Codes{0, 0, 0, GLSLstd450RoundEven},
    Codes{0, 0, 0, GLSLstd450Trunc},
};

constexpr size_t after(shader::Op first, shader::Op op) {
  return static_cast<size_t>(op) - static_cast<size_t>(first);
}
static_assert(kOperators.size() == after(shader::Op::add, shader::Op::min));
static_assert(kFunctions.size() == after(shader::Op::min, shader::Op::from_half));

}  // namespace

Id Arithmetic::call(uint32_t function, Id type, const Words& operands) {
  return out_.value(OpExtInst, type, joined({globals_.functions(), function}, operands));
}

Id Arithmetic::elementary(const Instruction& in, Words operands) {
  using enum shader::Op;
  // Matrices of sums are added and multiplied element by element.
  const Type given =
      in.type == Type::sum_matrix ? Type::f32 : module_.instructions[in.operands[0]].type;
  const bool is_function = in.op >= min;
  const Codes& codes =
      is_function ? kFunctions.at(after(min, in.op)) : kOperators[after(add, in.op)];
  const uint32_t code = codes.at(static_cast<size_t>(given));
  ensure(code != 0, "SPIR-V has no operation ", static_cast<int>(in.op), " for this type");
  const Id type = globals_.type(in.type);
  if (is_function) return call(code, type, operands);
  if (operands.size() == 2 && module_.instructions[in.operands[1]].op != literal) {
    const Id word = globals_.type(Type::u32);
    if (in.op == shift_left || in.op == shift_right)
      operands[1] = out_.value(OpBitwiseAnd, word, {operands[1], globals_.number(31)});
    if ((in.op == divide || in.op == remainder) && given == Type::u32)
      operands[1] = call(GLSLstd450UMax, word, {operands[1], globals_.number(1)});
  }
  return out_.value(static_cast<spv::Op>(code), type, operands);
}

Id Arithmetic::converted(Id value, Type from, Type to) {
  const auto real = [&](float x) {
    return globals_.literal(Type::f32, std::bit_cast<uint32_t>(x));
  };
  const Id type = globals_.type(to);
  if (to == Type::sum_matrix) return out_.constant(OpConstantComposite, type, {value});
  if (to == Type::boolean) {
    return out_.value(from == Type::f32 ? OpFUnordNotEqual : OpINotEqual, type,
                      {value, globals_.literal(from, 0)});
  }
  if (from == Type::boolean) {
    return out_.value(
        OpSelect, type,
        {value, to == Type::f32 ? real(1) : globals_.literal(to, 1), globals_.literal(to, 0)});
  }
  if (to == Type::f32)
    return out_.value(from == Type::u32 ? OpConvertUToF : OpConvertSToF, type, {value});
  if (from != Type::f32) return out_.value(OpBitcast, type, {value});
  const bool is_signed = to == Type::i32;
  const Words range{value, real(is_signed ? -2147483648.0F : 0),
                    real(is_signed ? 2147483520.0F : 4294967040.0F)};
  return out_.value(is_signed ? OpConvertFToS : OpConvertFToU, type,
                    {call(GLSLstd450FClamp, globals_.type(from), range)});
}

Id Arithmetic::compute(const Instruction& in, Words operands) {
  using enum shader::Op;
  const Id type = globals_.type(in.type);
  switch (in.op) {
    case from_half: {
      const Id pair = call(GLSLstd450UnpackHalf2x16, globals_.type(Type::f32, 2), operands);
      return out_.value(OpCompositeExtract, type, {pair, 0});
    }
    case to_half: {
      operands.push_back(globals_.literal(Type::f32, 0));
      const Id pair = out_.value(OpCompositeConstruct, globals_.type(Type::f32, 2), operands);
      return call(GLSLstd450PackHalf2x16, type, {pair});
    }
    case pack_halves:
      for (Id& half : operands) half = out_.value(OpFConvert, globals_.type(Type::f16), {half});
      return out_.value(OpBitcast, type,
                        {out_.value(OpCompositeConstruct, globals_.type(Type::f16, 2), operands)});
    case fma_halves: {
      const Id pair = globals_.type(Type::f16, 2);
      for (Id& word : operands) word = out_.value(OpBitcast, pair, {word});
      return out_.value(OpBitcast, type, {call(GLSLstd450Fma, pair, operands)});
    }
    case multiply_matrices:
      if (module_.matrix_type == MatrixType::i8) {
        operands.push_back(CooperativeMatrixOperandsMatrixASignedComponentsKHRMask |
                           CooperativeMatrixOperandsMatrixBSignedComponentsKHRMask |
                           CooperativeMatrixOperandsMatrixCSignedComponentsKHRMask |
                           CooperativeMatrixOperandsMatrixResultSignedComponentsKHRMask);
      }
      return out_.value(OpCooperativeMatrixMulAddKHR, type, operands);
    case dot_bytes:
      out_.require(CapabilityDotProduct);
      out_.require(CapabilityDotProductInput4x8BitPacked);
      operands.push_back(PackedVectorFormatPackedVectorFormat4x8Bit);
      return out_.value(OpBitcast, type, {out_.value(OpSDot, globals_.type(Type::i32), operands)});
    case select:
      return out_.value(OpSelect, type, operands);
    case convert:
      return converted(operands[0], module_.instructions[in.operands[0]].type, in.type);
    case bitcast:
      return out_.value(OpBitcast, type, operands);
    case component:
      return out_.value(OpCompositeExtract, type, {operands[0], in.number});
    default:
      return elementary(in, std::move(operands));
  }
}

}  // namespace reprise::shader::spirv
