// The functions of include/reprise/reprise.h.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/counters.h"
#include "device/adapters.h"
#include "engine/tuning_file.h"
#include "ops/table.h"
#include "reprise/reprise.h"
#include "runtime/graph_cache.h"

namespace reprise {
namespace {

/// Returns 0 if the text could not be made.
size_t write_text(const std::function<std::string()>& make, char* out, size_t capacity) noexcept {
  try {
    const std::string text = make();
    if (out != nullptr && capacity > 0) out[text.copy(out, capacity - 1)] = '\0';
    return text.size() + 1;
  } catch (const std::exception&) {
    return 0;
  }
}

std::vector<std::string> tiles_of(const Adapter& adapter) {
  std::vector<std::string> names;
  for (const Tile& tile : tuning_for(adapter.capabilities).tiles) {
    if (tile.fits(adapter.capabilities.limits)) names.push_back(json_string(to_string(tile)));
  }
  return names;
}

/// A null `backend` is the default one.
std::string keep_tuning_json(const char* backend, size_t device, const char* winners) {
  try {
    const Adapters& all = adapters(backend == nullptr ? default_backend() : backend);
    require(device < all.list.size() && winners != nullptr, "no such device, or no winners");
    return cat(R"({"file":)", json_string(add_winners(all.list[device], winners)), '}');
  } catch (const Error& error) {
    return cat(R"({"problem":)", json_string(error.what()), '}');
  }
}

std::string adapter_json(size_t id, const Adapter& adapter) {
  constexpr std::array kKinds{"discrete", "integrated", "other", "software"};
  const Limits& limits = adapter.capabilities.limits;
  const MatrixUnit& unit = limits.matrix;
  return cat(R"({"id":)", id, R"(,"backend":)", json_string(adapter.backend), R"(,"api":)",
             json_string(adapter.api), R"(,"name":)", json_string(adapter.capabilities.name),
             R"(,"driver":)", json_string(adapter.driver), R"(,"kind":)",
             json_string(kKinds[static_cast<size_t>(adapter.capabilities.kind)]), R"(,"f16":)",
             limits.f16, R"(,"timestamps":)", limits.timestamps, R"(,"max_binding_bytes":)",
             limits.binding_bytes, R"(,"max_buffer_bytes":)", limits.buffer_bytes,
             R"(,"workgroup_bytes":)", limits.workgroup_bytes, R"(,"tiles":)", tiles_of(adapter),
             R"(,"matrix":)", unit ? cat(std::array{unit.rows, unit.columns, unit.depth}) : "null",
             '}');
}

std::string devices_and_problem(const Adapters& all) {
  std::vector<std::string> records;
  records.reserve(all.list.size());
  for (const Adapter& adapter : all.list) records.push_back(adapter_json(records.size(), adapter));
  return cat(R"("devices":)", records, R"(,"problem":)",
             records.empty() ? json_string(all.problem) : "null");
}

std::string devices_json() {
  try {
    return cat('{', devices_and_problem(adapters(default_backend())), '}');
  } catch (const Error& error) {
    return cat('{', devices_and_problem({{}, error.what()}), '}');
  }
}

std::string backends_json() {
  std::vector<std::string> records = backends();
  for (std::string& name : records)
    name = cat(R"({"name":)", json_string(name), ',', devices_and_problem(adapters(name)), '}');
  return cat(R"({"backends":)", records, '}');
}

std::string operators_json() {
  std::vector<std::string> records;
  for (const auto& [key, row] : operators().rows()) {
    if (key.first == kInternalDomain) continue;
    records.push_back(cat(R"({"domain":)", json_string(key.first), R"(,"name":)",
                          json_string(key.second), R"(,"since":)", row.since, '}'));
  }
  return cat(records);
}

}  // namespace
}  // namespace reprise

void RepriseGetStats(RepriseStats* stats, size_t size) {
  const reprise::Counters& c = reprise::counters();
  const RepriseStats now{c.shader_compilations, c.captures,     c.replays, c.dispatches, c.submits,
                         c.buffers_created,     c.device_bytes, c.waits};
  if (stats != nullptr) std::memcpy(stats, &now, std::min(size, sizeof now));
}

size_t RepriseGetGraphs(RepriseGraph* graphs, size_t capacity) {
  try {
    const auto reports = reprise::GraphCache::report_all();
    for (size_t i = 0; graphs != nullptr && i < std::min(capacity, reports.size()); ++i) {
      graphs[i] = {reports[i].session, reports[i].id.value_or(-1),
                   static_cast<uint64_t>(reports[i].bytes),
                   static_cast<uint64_t>(reports[i].dispatches)};
    }
    return reports.size();
  } catch (const std::exception&) {
    return 0;
  }
}

size_t RepriseDescribeDevices(char* text, size_t capacity) {
  return reprise::write_text(reprise::devices_json, text, capacity);
}

size_t RepriseDescribeBackends(char* text, size_t capacity) {
  return reprise::write_text(reprise::backends_json, text, capacity);
}

size_t RepriseDescribeOperators(char* text, size_t capacity) {
  return reprise::write_text(reprise::operators_json, text, capacity);
}

size_t RepriseKeepTuning(size_t device, const char* winners, char* text, size_t capacity) {
  return RepriseKeepTuningOf(nullptr, device, winners, text, capacity);
}

size_t RepriseKeepTuningOf(const char* backend, size_t device, const char* winners, char* text,
                           size_t capacity) {
  return reprise::write_text([=] { return reprise::keep_tuning_json(backend, device, winners); },
                             text, capacity);
}
