#include "provider/loader.h"

#include "base/digest.h"
#include "ops/foreign/foreign.h"
#include "provider/compatibility.h"
#include "provider/import.h"

namespace reprise {

Loader::Partition Loader::imported(const OrtGraph* graph, const OrtNode* fused) {
  Importer importer(graph, Importer::Weights::lend);
  Subgraph subgraph{importer.table()};
  for (const OrtNode* node : nodes_of(graph)) subgraph.nodes.push_back(importer.node(node));
  sort_nodes(subgraph.nodes);
  subgraph.inputs = importer.values(inputs_of(fused));
  subgraph.outputs = importer.values(outputs_of(fused));
  replace_foreign_values(subgraph, *importer.table());
  return {importer.table(), std::move(subgraph), names_of(inputs_of(fused)),
          names_of(outputs_of(fused))};
}

Loader::Partition Loader::read(const OrtGraph* graph, const OrtNode* context) const {
  const SavedModel saved = read_ep_context(context, graph, options_);
  Partition partition{saved.values, saved.subgraph, names_of(inputs_of(context)),
                      names_of(outputs_of(context))};
  require(partition.inputs.size() == saved.subgraph.inputs.size() &&
              partition.outputs.size() == saved.subgraph.outputs.size(),
          "its node and its data differ in their numbers of inputs or outputs");
  for (const OnnxValue& value : *saved.values) {
    if (value.constant && shared_.contains(value.name)) {
      fail(Fault::invalid, cat("add_initializer cannot replace its weight '", value.name,
                               "'. Load the original model"));
    }
  }
  partition.programs = saved.programs_for(engine_);
  return partition;
}

Loader::Loaded Loader::load_one(Partition partition, const OrtNode* fused,
                                std::optional<ContextWriter>& writer) {
  if (writer) {
    if (!partition.programs) partition.programs = engine_.programs_of(partition.subgraph);
    writer->begin(partition.subgraph);
  }
  Model model = engine_.load(std::move(partition.subgraph), *partition.values, partition.programs);
  Loaded loaded;
  if (writer) {
    model.compile_ahead();
    all_have_programs_ = all_have_programs_ && partition.programs->archive->size() > 0;
    loaded.context = writer->end(fused, partition.inputs, partition.outputs, *partition.programs);
  }
  loaded.node = std::make_unique<FusedNode>(fused, std::move(model), partition.inputs,
                                            partition.outputs, engine_.session());
  return loaded;
}

void Loader::load(std::span<const OrtGraph* const> graphs, const OrtNode* const* fused,
                  OrtNodeComputeInfo** infos, OrtNode** contexts) {
  std::optional<ContextWriter> writer;
  if (options_.writes && !graphs.empty()) writer.emplace(options_, graphs[0]);
  std::vector<Loaded> all;
  for (const OrtGraph* graph : graphs) {
    const OrtNode* own = fused[all.size()];
    const OrtNode* first = nodes_of(graph).at(0);
    if (!is_ep_context(first)) {
      all.push_back(load_one(imported(graph, own), own, writer));
      continue;
    }
    try {
      all.push_back(load_one(read(graph, first), own, writer));
    } catch (const Error& error) {
      throw Error(error.fault(), cat("the compiled model cannot be loaded: ", error.what()));
    } catch (const std::out_of_range&) {
      fail(Fault::invalid,
           "the compiled model cannot be loaded: a node lacks something that its operator needs");
    }
  }
  if (writer) {
    writer->commit();
    compatibility_ = compatibility_info(adapter_, engine_.options().backend,
                                        all_have_programs_ ? digest_of(writer->indexes()) : "");
  }
  for (size_t i = 0; i < all.size(); ++i) {
    infos[i] = all[i].node.release();
    if (writer) contexts[i] = all[i].context.release();
  }
}

}  // namespace reprise
