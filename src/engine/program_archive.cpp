#include "engine/program_archive.h"

#include "base/error.h"
#include "base/json.h"

namespace reprise {
namespace {

constexpr int kVersion = 1;

}  // namespace

ProgramArchive::ProgramArchive(const Serialized& bytes) {
  const Json archive = Json::from_cbor(bytes, true, false);
  require(archive.is_object() && archive.value("reprise-programs", Json()) == kVersion,
          "these bytes are not Programs of version ", kVersion);
  for (const Json& entry : archive.at("programs"))
    programs_.emplace(entry.at(0).get_binary(), entry.at(1).get_binary());
}

Serialized ProgramArchive::bytes() const {
  const std::lock_guard lock(mutex_);
  Json programs = Json::array();
  for (const auto& [stage, program] : programs_)
    programs.push_back(Json::array({Json::binary(stage), Json::binary(program)}));
  return Json::to_cbor({{"reprise-programs", kVersion}, {"programs", std::move(programs)}});
}

size_t ProgramArchive::size() const {
  const std::lock_guard lock(mutex_);
  return programs_.size();
}

void ProgramArchive::add(const Subgraph& stage, const CompiledStage& compiled) {
  const std::lock_guard lock(mutex_);
  programs_.emplace(serialize(stage), serialize(compiled, *stage.values));
}

std::optional<CompiledStage> ProgramArchive::find(
    const Subgraph& stage, const std::function<bool(const Program&)>& serves) const {
  const std::lock_guard lock(mutex_);
  for (auto [entry, end] = programs_.equal_range(serialize(stage)); entry != end; ++entry) {
    CompiledStage compiled = deserialize(entry->second, stage.values);
    if (serves(compiled.program)) return compiled;
  }
  return std::nullopt;
}

}  // namespace reprise
