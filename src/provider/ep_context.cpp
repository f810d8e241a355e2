#include "provider/ep_context.h"

#include <algorithm>

#include "base/contains.h"
#include "base/paths.h"
#include "provider/import.h"

namespace reprise {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOperator = "EPContext";
constexpr const char* kDomain = "com.microsoft";
/// An ONNX file has under 2 GiB, and needs some of that for the rest.
constexpr int64_t kMostEmbedded = INT32_MAX - (16 << 20);

template <class T>
T attribute_or(const OrtNode* node, const char* name, T otherwise) {
  Attribute value = attribute_of(node, name);
  T* found = std::get_if<T>(&value);
  return found != nullptr ? std::move(*found) : std::move(otherwise);
}

bool is_within(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// It lies in the model's folder. Where the model is a link, as in Hugging Face's cache, it may be
/// a link into the folder of the real one.
fs::path file_beside(const fs::path& model, const std::string& name) {
  require(!model.empty(), "its data is in the file '", name,
          "', and a model that is given as bytes has no folder. Set the session entry "
          "ep.context_file_path to the model's path");
  const fs::path relative = path_of(valid_utf8(name)).lexically_normal();
  const auto refuse = [&] {
    fail(Fault::invalid, "its file '", name, "' is outside the model's folder");
  };
  if (relative.has_root_path() || contains(relative, "..")) refuse();
  const fs::path folder = fs::absolute(model).parent_path();
  std::error_code error;
  fs::path file = fs::canonical(folder / relative, error);
  require(!error && fs::is_regular_file(file), "its file '", text_of(folder / relative),
          "' is missing");
  if (!is_within(file, fs::canonical(folder)) &&
      !is_within(file, fs::weakly_canonical(fs::absolute(model)).parent_path()))
    refuse();
  return file;
}

Owned<OrtOpAttr> make_attribute(const char* name, const void* data, size_t count,
                                OrtOpAttrType type) {
  return {get<OrtOpAttr*>(ort().CreateOpAttr, name, data, static_cast<int>(count), type),
          ort().ReleaseOpAttr};
}

std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

ContextOptions::ContextOptions(const OrtSessionOptions* session) {
  std::map<std::string, std::string> entries = entries_of(session);
  writes = entries["ep.context_enable"] == "1";
  embeds = entries["ep.context_embed_mode"] == "1";
  model = path_of(entries["ep.context_file_path"]);
}

bool is_ep_context(const OrtNode* node) {
  return std::string_view(get<const char*>(ort().Node_GetOperatorType, node)) == kOperator &&
         std::string_view(get<const char*>(ort().Node_GetDomain, node)) == kDomain &&
         attribute_or<std::string>(node, "source", "") == kProviderName;
}

SavedModel read_ep_context(const OrtNode* node, const OrtGraph* graph,
                           const ContextOptions& options) {
  const auto index = attribute_or<std::string>(node, "notes", "");
  const auto context =
      std::make_shared<std::string>(attribute_or<std::string>(node, "ep_cache_context", ""));
  if (attribute_or<int64_t>(node, "embed_mode", 1) != 0) {
    return {index, {std::ssize(*context), [context](int64_t offset, std::span<std::byte> bytes) {
                      std::ranges::copy(
                          std::as_bytes(std::span(*context)).subspan(offset, bytes.size()),
                          bytes.begin());
                    }}};
  }
  const fs::path model = model_path(graph);
  const fs::path file = file_beside(model.empty() ? options.model : model, *context);
  return {index,
          {static_cast<int64_t>(fs::file_size(file)),
           [file](int64_t offset, std::span<std::byte> bytes) { read_file(file, offset, bytes); }}};
}

ContextWriter::ContextWriter(const ContextOptions& options, const OrtGraph* graph) {
  if (options.embeds) return;
  const fs::path source = model_path(graph);
  require(!options.model.empty() || !source.empty(),
          "the compiled model has no folder for its data: embed that, or set the session entry "
          "ep.context_file_path");
  // Without a path, ONNX Runtime writes NAME_ctx.onnx.
  fs::path file = options.model.empty() ? source : options.model;
  const std::string stem =
      cat(text_of(file.stem()), options.model.empty() ? "_ctx" : "", "_reprise");
  // A file that is there may be a renamed model's, or that of an earlier call in this session.
  context_ = cat(stem, ".bin");
  for (int number = 1; fs::exists(file.replace_filename(path_of(context_))); ++number)
    context_ = cat(stem, '_', number, ".bin");
  file_.emplace(file);
  writer_.emplace([this](std::span<const std::byte> bytes) { file_->write(bytes); });
}

void ContextWriter::embed(std::span<const std::byte> bytes) {
  embedded_ += std::ssize(bytes);
  require(embedded_ <= kMostEmbedded,
          "an ONNX file holds less than 2 GiB, so this model's compiled data cannot be embedded");
  context_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void ContextWriter::begin(const Subgraph& subgraph) {
  if (!file_) {
    context_.clear();
    writer_.emplace([this](std::span<const std::byte> bytes) { embed(bytes); });
  }
  writer_->write_graph(subgraph);
}

Owned<OrtNode> ContextWriter::end(const OrtNode* fused, const std::vector<std::string>& inputs,
                                  const std::vector<std::string>& outputs,
                                  const Engine::Programs& programs) {
  const std::string index = writer_->write_programs(programs);
  indexes_ += index;
  const char* name = get<const char*>(ort().Node_GetName, fused);
  std::vector<Owned<OrtOpAttr>> owned;
  for (const auto& [key, text] : std::initializer_list<std::pair<const char*, std::string_view>>{
           {"ep_cache_context", context_},
           {"ep_sdk_version", REPRISE_VERSION},
           {"notes", index},
           {"partition_name", name},
           {"source", kProviderName}})
    owned.push_back(make_attribute(key, text.data(), text.size(), ORT_OP_ATTR_STRING));
  const int64_t embed_mode = file_ ? 0 : 1;
  owned.push_back(make_attribute("embed_mode", &embed_mode, 1, ORT_OP_ATTR_INT));
  std::vector<OrtOpAttr*> attributes(owned.size());
  std::ranges::transform(owned, attributes.begin(), &Owned<OrtOpAttr>::release);
  // The node takes the attributes.
  return {get<OrtNode*>(ort().GetModelEditorApi()->CreateNode, kOperator, kDomain, name,
                        pointers_to(inputs).data(), inputs.size(), pointers_to(outputs).data(),
                        outputs.size(), attributes.data(), attributes.size()),
          ort().ReleaseNode};
}

void ContextWriter::commit() {
  if (file_) file_->commit();
}

}  // namespace reprise
