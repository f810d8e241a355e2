#include "engine/saved_model.h"

#include "base/digest.h"
#include "engine/graph_json.h"
#include "engine/model_key.h"

namespace reprise {
namespace {

/// Of the graph's text, or of its Programs. A graph of 100,000 nodes has a tenth of this.
constexpr int64_t kLargestPart = 256 << 20;
constexpr int64_t kAlignment = 64;
/// Each has a checksum.
constexpr size_t kPiece = 1 << 20;
static_assert(kPiece == HostCopy::kPiece);
constexpr const char* kDamaged = "its data is cut off or damaged, or belongs to another model";

std::string first_line() { return cat("reprise-model ", kSavedModelVersion, '\n'); }

std::string sealed_text(const std::string& key, const Serialized& programs) {
  return cat("programs ", key, ' ', digest_of(std::as_bytes(std::span(programs))));
}

/// Returns their place.
Json write_part(const SavedModelWriter::Sink& sink, int64_t& size,
                std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, kAlignment> kZeros{};
  const auto padding = std::span(kZeros).first((kAlignment - size % kAlignment) % kAlignment);
  sink(padding);
  sink(bytes);
  size += std::ssize(padding) + std::ssize(bytes);
  Json checksums = Json::array();
  for (size_t first = 0; first < bytes.size(); first += kPiece)
    checksums.push_back(checksum_of(bytes.subspan(first, std::min(kPiece, bytes.size() - first))));
  return Json::array({size - std::ssize(bytes), bytes.size(), std::move(checksums)});
}

/// Some bytes of the source.
class Part {
 public:
  Part(const ForeignJson& place, SavedModel::Source source)
      : source_(std::move(source)),
        offset_(integer_in(place.at(0), 0, INT64_MAX)),
        size_(integer_in(place.at(1), 0, INT64_MAX)),
        checksums_(place.at(2).get<std::vector<std::string>>()) {
    require(offset_ <= source_.size && size_ <= source_.size - offset_ &&
                checksums_.size() == (size_ + kPiece - 1) / kPiece,
            kDamaged);
  }

  int64_t size() const { return size_; }
  void operator()(size_t first, std::span<std::byte> piece) const {
    if (piece.empty()) return;
    source_.read(offset_ + static_cast<int64_t>(first), piece);
    require(checksum_of(piece) == checksums_[first / kPiece], kDamaged);
  }
  Serialized whole() const {
    require(size_ <= kLargestPart, "a part of it has more than ", kLargestPart, " bytes");
    Serialized bytes(size_);
    const std::span all = std::as_writable_bytes(std::span(bytes));
    for (size_t first = 0; first < all.size(); first += kPiece)
      (*this)(first, all.subspan(first, std::min(kPiece, all.size() - first)));
    return bytes;
  }

 private:
  SavedModel::Source source_;
  int64_t offset_;
  int64_t size_;
  std::vector<std::string> checksums_;
};

}  // namespace

SavedModelWriter::SavedModelWriter(Sink sink) : sink_(std::move(sink)) {
  const std::string line = first_line();
  write_part(sink_, size_, std::as_bytes(std::span(line)));
}

void SavedModelWriter::write_graph(const Subgraph& subgraph) {
  const std::string text = json_text(graph_to_json(subgraph, [&](const Weight& weight) {
    Json place;
    with_bytes(weight, [&](auto bytes) { place = write_part(sink_, size_, bytes); });
    return place;
  }));
  support_only(std::ssize(text) <= kLargestPart, "the graph is too large to be saved");
  graph_place_ = json_text(write_part(sink_, size_, std::as_bytes(std::span(text))));
}

std::string SavedModelWriter::write_programs(const Engine::Programs& programs) {
  Serialized bytes = programs.archive->bytes();
  if (std::ssize(bytes) > kLargestPart) bytes = ProgramArchive().bytes();
  return json_text({{"version", kSavedModelVersion},
                    {"graph", Json::parse(graph_place_)},
                    {"programs", write_part(sink_, size_, std::as_bytes(std::span(bytes)))},
                    {"seal", make_seal(sealed_text(programs.key, bytes))}});
}

SavedModel::SavedModel(std::string_view index, const Source& source) {
  try {
    const ForeignJson places = ForeignJson::parse(index);
    const int64_t version = integer_in(places.at("version"), 1, INT64_MAX);
    require(version <= kSavedModelVersion, "it has version ", version,
            " of the format, and this Reprise reads ", kSavedModelVersion, ". Install a newer one");
    std::string line = first_line();
    require(std::ssize(line) <= source.size, kDamaged);
    source.read(0, std::as_writable_bytes(std::span(line)));
    require(line == first_line(), kDamaged);
    programs_ = Part(places.at("programs"), source).whole();
    seal_ = places.at("seal").get<std::string>();
    subgraph =
        graph_from_json(ForeignJson::parse(Part(places.at("graph"), source).whole()), values,
                        [&](DType type, std::vector<int64_t> shape, const ForeignJson& place) {
                          const Part part(place, source);
                          require(part.size() == byte_size(type, element_count(shape)),
                                  "a weight of shape ", shape, " has ", part.size(), " bytes");
                          return lent_weight(type, std::move(shape), part);
                        });
  } catch (const ForeignJson::exception&) {
    fail(Fault::invalid, kDamaged);
  }
}

Engine::Programs SavedModel::programs_for(const Engine& engine) const {
  Engine::Programs programs = engine.programs_of(subgraph);
  // The key covers the subgraph, so a seal also says that it has been found supported.
  if (is_sealed(sealed_text(programs.key, programs_), seal_)) {
    programs.archive->merge(programs_);
  } else {
    engine.require_supported(subgraph);
  }
  return programs;
}

}  // namespace reprise
