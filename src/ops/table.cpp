#include "ops/table.h"

namespace reprise {

Signature& OperatorTable::add(Key key, Row row) {
  ensure(!rows_.contains(key), "the operator ", key.second, " has two rows");
  Signature& signature = rows_.emplace(key, std::move(row)).first->second.signature;
  return key.first == kMicrosoftDomain ? signature.inputs(1) : signature;
}

Signature& OperatorTable::add(std::string name, int since, Lowering lower, std::string domain) {
  return add(Key{std::move(domain), std::move(name)}, Row{since, std::move(lower)});
}

Signature& OperatorTable::add_expansion(std::string name, int since,
                                        std::function<void(Expansion&)> expand) {
  return add(Key{"", std::move(name)}, Row{since, nullptr, std::move(expand)});
}

const OperatorTable::Row& OperatorTable::find(const OnnxNode& node) const {
  const auto found = rows_.find({node.domain, node.type});
  support_only(found != rows_.end(), "the device has no ", node.domain,
               node.domain.empty() ? "" : ".", node.type, " operator");
  support_only(node.version >= found->second.since && node.version <= kNewestOpset,
               "the device has no version ", node.version, " of ", node.type);
  return found->second;
}

const OperatorTable& operators() {
  // Never destroyed: another thread may still be compiling while the process exits.
  static const OperatorTable& table = *[] {
    auto* all = new OperatorTable;
    add_attention_operators(*all);
    add_microsoft_attention_operators(*all);
    add_block_quantized_operators(*all);
    add_control_flow_operators(*all);
    add_convolution_operators(*all);
    add_determinant_operators(*all);
    add_einsum_operators(*all);
    add_elementwise_operators(*all);
    add_float64_operators(*all);
    add_minifloat_operators(*all);
    add_gather_operators(*all);
    add_group_query_attention_operators(*all);
    add_linear_attention_operators(*all);
    add_loss_operators(*all);
    add_machine_learning_operators(*all);
    add_microsoft_operators(*all);
    add_mixture_of_experts_operators(*all);
    add_movement_operators(*all);
    add_normalization_operators(*all);
    add_optional_operators(*all);
    add_paged_attention_operators(*all);
    add_sparse_attention_operators(*all);
    add_pooling_operators(*all);
    add_product_operators(*all);
    add_qlinear_operators(*all);
    add_quantization_operators(*all);
    add_quantized_product_operators(*all);
    add_random_operators(*all);
    add_rearrangement_operators(*all);
    add_recurrent_operators(*all);
    add_reduction_operators(*all);
    add_region_operators(*all);
    add_resize_operators(*all);
    add_rotary_operators(*all);
    add_sampling_operators(*all);
    add_scan_operators(*all);
    add_scatter_operators(*all);
    add_selection_operators(*all);
    add_sequence_operators(*all);
    add_signal_operators(*all);
    add_source_operators(*all);
    add_transposed_convolution_operators(*all);
    add_trigonometry_operators(*all);
    return all;
  }();
  return table;
}

}  // namespace reprise
