// The one table of operators. The support query, the lowering and the documented list all read it.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "ops/context.h"
#include "ops/desugar.h"
#include "ops/signature.h"

namespace reprise {

/// What a lowering returns: one tensor, or several with null for those that are not wanted.
struct Outputs {
  // NOLINTBEGIN(google-explicit-constructor)
  Outputs(Tensor only) : tensors{only} {}
  Outputs(std::vector<Tensor> all) : tensors(std::move(all)) {}
  Outputs(std::initializer_list<Tensor> all) : tensors(all) {}
  // NOLINTEND(google-explicit-constructor)
  std::vector<Tensor> tensors;
};

/// A lowering declines (`support_only`) on types and attributes alone, before it looks at any size
/// or value: the support query runs it on made-up ones.
using Lowering = std::function<Outputs(Context&)>;

/// An operator that a later opset changes is declined until someone has read what changed.
constexpr int kNewestOpset = 28;

/// The domain of the operators that `desugar` introduces. No model may use it.
inline const std::string kInternalDomain = "reprise";
inline const std::string kMicrosoftDomain = "com.microsoft";

class OperatorTable {
 public:
  struct Row {
    int since;       ///< the oldest version of the operator that `lower` understands
    Lowering lower;  ///< null for If, which `lower` inlines, and for operators that expand
    std::function<void(Expansion&)> expand;
    Signature signature;
  };
  using Key = std::pair<std::string, std::string>;  ///< domain and name

  /// The caller completes the signature, which starts with no attribute.
  Signature& add(std::string name, int since, Lowering lower, std::string domain = "");
  /// An operator that becomes several nodes. Every version from `since` on must work, with all
  /// that its signature allows: there is no lowering for the support query to try.
  Signature& add_expansion(std::string name, int since, std::function<void(Expansion&)> expand);
  /// Fails as unsupported if there is no row for this version of the node's operator.
  const Row& find(const OnnxNode& node) const;
  const std::map<Key, Row>& rows() const { return rows_; }

 private:
  Signature& add(Key key, Row row);

  std::map<Key, Row> rows_;
};

const OperatorTable& operators();

// One function for each file of lowerings.
void add_attention_operators(OperatorTable& table);
void add_microsoft_attention_operators(OperatorTable& table);
void add_block_quantized_operators(OperatorTable& table);
void add_control_flow_operators(OperatorTable& table);
void add_convolution_operators(OperatorTable& table);
void add_determinant_operators(OperatorTable& table);
void add_einsum_operators(OperatorTable& table);
void add_elementwise_operators(OperatorTable& table);
void add_float64_operators(OperatorTable& table);
void add_minifloat_operators(OperatorTable& table);
void add_gather_operators(OperatorTable& table);
void add_group_query_attention_operators(OperatorTable& table);
void add_linear_attention_operators(OperatorTable& table);
void add_loss_operators(OperatorTable& table);
void add_machine_learning_operators(OperatorTable& table);
void add_microsoft_operators(OperatorTable& table);
void add_mixture_of_experts_operators(OperatorTable& table);
void add_movement_operators(OperatorTable& table);
void add_normalization_operators(OperatorTable& table);
void add_optional_operators(OperatorTable& table);
void add_paged_attention_operators(OperatorTable& table);
void add_sparse_attention_operators(OperatorTable& table);
void add_pooling_operators(OperatorTable& table);
void add_product_operators(OperatorTable& table);
void add_qlinear_operators(OperatorTable& table);
void add_quantization_operators(OperatorTable& table);
void add_quantized_product_operators(OperatorTable& table);
void add_random_operators(OperatorTable& table);
void add_rearrangement_operators(OperatorTable& table);
void add_recurrent_operators(OperatorTable& table);
void add_reduction_operators(OperatorTable& table);
void add_region_operators(OperatorTable& table);
void add_resize_operators(OperatorTable& table);
void add_rotary_operators(OperatorTable& table);
void add_sampling_operators(OperatorTable& table);
void add_scan_operators(OperatorTable& table);
void add_scatter_operators(OperatorTable& table);
void add_selection_operators(OperatorTable& table);
void add_sequence_operators(OperatorTable& table);
void add_signal_operators(OperatorTable& table);
void add_source_operators(OperatorTable& table);
void add_transposed_convolution_operators(OperatorTable& table);
void add_trigonometry_operators(OperatorTable& table);

}  // namespace reprise
