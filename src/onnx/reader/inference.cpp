#include "onnx/reader/inference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/contains.h"
#include "base/parse.h"
#include "ir/contents.h"

namespace reprise::onnx {
namespace {

using Kind = ValueInfoProto::Kind;

/// `outputs` has a word for each, and the last stands for the rest. A word is a list of choices, of
/// which the first that the node has counts: the number of an input, an attribute, or a type.
struct Rule {
  std::string_view outputs;
  std::string_view operators;
};

/// Every other operator's outputs have the type of its first input.
constexpr auto kStandardRules = std::to_array<Rule>({
    {"bool",
     "And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not OptionalHasElement Or Xor"},
    {"i64", "ArgMax ArgMin NonMaxSuppression NonZero SequenceLength Shape Size"},
    {"i32", "ConvInteger MatMulInteger"},
    {"f32", "TfIdfVectorizer"},
    {"to", "BitCast Cast"},
    {"1", "CastLike RMSNormalization Where"},
    {"2", "OneHot"},
    {"7", "QLinearConv QLinearMatMul"},
    {"value|f32", "ConstantOfShape"},
    {"dtype|0", "Bernoulli EyeLike RandomNormalLike RandomUniformLike"},
    {"dtype|f32", "RandomNormal RandomUniform SequenceEmpty"},
    {"dtype|i32", "Multinomial"},
    {"output_datatype|f32", "BlackmanWindow HammingWindow HannWindow MelWeightMatrix"},
    {"output_dtype|1", "DequantizeLinear"},
    {"2|output_dtype|u8", "QuantizeLinear"},
    {"u8 f32 u8", "DynamicQuantizeLinear"},
    {"0 i64", "MaxPool TopK Unique"},
    {"0 bool", "Dropout"},
    {"0 3", "BatchNormalization"},
    {"1 stash_type|f32", "LayerNormalization SimplifiedLayerNormalization"},
    {"0 0 2 0", "Attention"},
    {"0 3|0", "LinearAttention"},
});

constexpr auto kMicrosoftRules = std::to_array<Rule>({
    {"1", "DequantizeLinear QLinearConcat QLinearWhere"},
    {"2", "GatherBlockQuantized MatMulIntegerToFloat"},
    {"7", "QLinearConv"},
    {"8|f32", "QGemm"},
    {"2|u8", "QuantizeLinear"},
    {"2 i32 2", "EmbedLayerNormalization"},
    {"0 f32 f32 0", "SkipLayerNormalization SkipSimplifiedLayerNormalization"},
    {"0 3|0 4|0 0", "GroupQueryAttention PagedAttention"},
    {"0 3|0", "LinearAttention"},
});

constexpr std::string_view kMakeSequences =
    "SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SplitToSequence";
/// These make few values of few.
constexpr std::string_view kKeepFew =
    "Abs Add And Cast CastLike Ceil Clip Concat Div Equal Exp Flatten Floor Gather Greater "
    "GreaterOrEqual Identity Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Reciprocal "
    "ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round Slice Split Sqrt Squeeze Sub Transpose "
    "Unsqueeze Where";

bool has_word(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    if (take_until(words, ' ') == word) return true;
  }
  return false;
}

std::string_view rule_for(const OnnxNode& node) {
  if (node.type == "Dropout" && node.version < 10) return "0";
  for (const Rule& rule :
       node.domain.empty() ? std::span<const Rule>(kStandardRules) : kMicrosoftRules) {
    if (has_word(rule.operators, node.type)) return rule.outputs;
  }
  return "0";
}

class Inference {
 public:
  explicit Inference(ValueTable& values) : values_(values) {}

  void infer(const Subgraph& graph) {
    for (const OnnxNodePtr& node : graph.nodes) {
      if (node->bodies.empty()) {
        follow_rule(*node);
        note_few(*node);
      } else {
        follow_bodies(*node);
      }
    }
  }

 private:
  Type input(const OnnxNode& node, size_t number) const {
    const ValueId id = number < node.inputs.size() ? node.inputs[number] : kAbsent;
    return id == kAbsent ? Type() : type_of(values_[id]);
  }

  void set(ValueId id, Type type) {
    if (id != kAbsent) set_type(values_[id], type);
  }

  /// Nothing if the node lacks it. An element type that the device lacks may be 0.
  std::optional<int64_t> choice(const OnnxNode& node, std::string_view word) const {
    if (const auto number = parse_integer<size_t>(word)) {
      if (*number >= node.inputs.size() || node.inputs[*number] == kAbsent) return std::nullopt;
      return input(node, *number).code;
    }
    for (const DType type : {DType::boolean, DType::i64, DType::i32, DType::f32, DType::u8}) {
      if (word == to_string(type)) return onnx_code(type);
    }
    const auto found = node.attributes.find(word);
    if (found == node.attributes.end()) return std::nullopt;
    if (const auto* weight = std::get_if<WeightPtr>(&found->second))
      return onnx_code((*weight)->type);
    const auto* code = std::get_if<int64_t>(&found->second);
    if (code == nullptr) return 0;
    return *code == 0 ? std::nullopt : std::optional(*code);
  }

  int64_t first_choice(const OnnxNode& node, std::string_view choices) const {
    while (!choices.empty()) {
      if (const auto code = choice(node, take_until(choices, '|'))) return *code;
    }
    return 0;
  }

  void follow_rule(const OnnxNode& node) {
    const Kind kind = has_word(kMakeSequences, node.type) ? Kind::sequence
                      : node.type == "Optional"           ? Kind::optional
                      : node.type == "Identity"           ? input(node, 0).kind
                                                          : Kind::tensor;
    std::string_view words = rule_for(node);
    int64_t code = 0;
    for (const ValueId output : node.outputs) {
      if (!words.empty()) code = first_choice(node, take_until(words, ' '));
      set(output, {kind, code});
    }
  }

  /// The elements of a small constant, and otherwise one that is NaN.
  std::vector<double> numbers_in(ValueId id) const {
    const WeightPtr weight = id == kAbsent ? nullptr : values_[id].constant;
    if (!weight || !is_small(values_[id])) return {NAN};
    std::vector<double> numbers(element_count(weight->shape));
    with_bytes(*weight, [&](std::span<const std::byte> bytes) {
      for (int64_t i = 0; i < std::ssize(numbers); ++i) {
        const Scalar each = read_scalar(weight->type, bytes.data(), i);
        numbers[i] = is_float(weight->type) ? each.real : static_cast<double>(each.integer);
      }
    });
    return numbers;
  }

  /// At least the number of elements, if constants tell a node how many to make. Otherwise NaN.
  double count_made_by(const OnnxNode& node) const {
    const auto product = [](const auto& all) {
      return std::accumulate(all.begin(), all.end(), 1.0, std::multiplies<double>());
    };
    const auto given = [&](size_t i) {
      return i < node.inputs.size() ? product(numbers_in(node.inputs[i])) : NAN;
    };
    if (node.type == "Range") return (given(1) - given(0)) / given(2);
    if (node.type == "ConstantOfShape") return given(0);
    if (!has_word("Expand Tile", node.type) || node.inputs.empty() || node.inputs[0] == kAbsent)
      return NAN;
    const OnnxValue& source = values_[node.inputs[0]];
    return source.shape && !contains(*source.shape, -1) ? product(*source.shape) * given(1) : NAN;
  }

  void note_few(const OnnxNode& node) {
    const bool few =
        has_word("SequenceLength Shape Size", node.type) || count_made_by(node) <= kSmallTensor ||
        (has_word(kKeepFew, node.type) &&
         std::ranges::all_of(reads_of(node), [&](ValueId id) { return is_small(values_[id]); }));
    for (const ValueId output : node.outputs) {
      if (output != kAbsent) values_[output].is_few = few;
    }
  }

  /// The inputs of a Loop's or a Scan's body line up with the node's last ones.
  void follow_bodies(const OnnxNode& node) {
    const bool is_loop = node.type == "Loop";
    for (const auto& [name, body] : node.bodies) {
      const size_t skipped = node.type == "Scan" && node.version < 9 ? 1 : 0;
      for (size_t i = 0; i < body.inputs.size(); ++i) {
        const Type own{Kind::tensor, onnx_code(i == 0 ? DType::i64 : DType::boolean)};
        set(body.inputs[i], is_loop && i < 2 ? own : input(node, i + skipped));
      }
      infer(body);
      const size_t first = is_loop ? 1 : 0;
      require(body.outputs.size() >= first + node.outputs.size(), "node '", node.name,
              "' does not fit its body");
      for (size_t i = 0; i < node.outputs.size(); ++i)
        set(node.outputs[i], type_of(values_[body.outputs[first + i]]));
    }
  }

  ValueTable& values_;
};

}  // namespace

Type type_of(const OnnxValue& value) {
  if (value.type) return {Kind::tensor, onnx_code(*value.type)};
  const Foreign::Kind kind = value.foreign.kind;
  return {kind == Foreign::Kind::sequence   ? Kind::sequence
          : kind == Foreign::Kind::optional ? Kind::optional
                                            : Kind::tensor,
          value.foreign.code};
}

void set_type(OnnxValue& value, Type type) {
  const std::optional<DType> own = dtype_from_onnx(type.code);
  value.type = type.kind == Kind::tensor ? own : std::nullopt;
  value.foreign = type.kind == Kind::tensor ? foreign_tensor(type.code) : Foreign();
  if (type.kind == Kind::sequence) value.foreign = {Foreign::Kind::sequence, type.code};
  if (type.kind == Kind::optional && own)
    value.foreign = {Foreign::Kind::optional, type.code, *own};
}

void infer_types(const Subgraph& graph, ValueTable& values) { Inference(values).infer(graph); }

}  // namespace reprise::onnx
