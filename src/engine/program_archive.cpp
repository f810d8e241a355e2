#include "engine/program_archive.h"

#include "base/contains.h"
#include "base/error.h"
#include "base/json.h"

namespace reprise {

void ProgramArchive::merge(std::span<const uint8_t> bytes) {
  Json archive = Json::from_cbor(bytes.begin(), bytes.end(), true, false);
  require(archive.is_array(), "these bytes are not Programs");
  const std::lock_guard lock(mutex_);
  for (Json& entry : archive) {
    std::vector<Serialized>& known = stages_[entry.at(0).get<std::string>()].latest_first;
    Serialized& program = entry.at(1).get_binary();
    if (known.size() < kMostPrograms && !contains(known, program))
      known.push_back(std::move(program));
  }
}

Serialized ProgramArchive::bytes() const {
  const std::lock_guard lock(mutex_);
  Json archive = Json::array();
  for (const auto& [stage, programs] : stages_) {
    for (const Serialized& program : programs.latest_first)
      archive.push_back(Json::array({stage, Json::binary(program)}));
  }
  return Json::to_cbor(archive);
}

size_t ProgramArchive::size() const {
  const std::lock_guard lock(mutex_);
  size_t count = 0;
  for (const auto& [stage, programs] : stages_) count += programs.latest_first.size();
  return count;
}

void ProgramArchive::add(const Subgraph& stage, const CompiledStage& compiled) {
  const std::lock_guard lock(mutex_);
  auto& [known, added] = stages_[stage_key(stage)];
  if (added++ >= kMostPrograms) return;
  if (known.size() == kMostPrograms) known.pop_back();
  known.insert(known.begin(), serialize(compiled, *stage.values));
  changed_ = true;
}

std::optional<CompiledStage> ProgramArchive::find(
    const Subgraph& stage, const std::function<bool(const Program&)>& serves) const {
  const std::lock_guard lock(mutex_);
  const auto found = stages_.empty() ? stages_.end() : stages_.find(stage_key(stage));
  if (found == stages_.end() || found->second.added > kMostPrograms) return std::nullopt;
  for (const Serialized& bytes : found->second.latest_first) {
    CompiledStage compiled = deserialize(bytes, stage.values);
    if (serves(compiled.program)) return compiled;
  }
  return std::nullopt;
}

}  // namespace reprise
