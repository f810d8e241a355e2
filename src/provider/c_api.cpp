// The functions of include/reprise/reprise.h.
#include <algorithm>
#include <array>
#include <cstring>

#include "base/counters.h"
#include "base/json.h"
#include "device/open_devices.h"
#include "device/routes.h"
#include "engine/tuning_file.h"
#include "ops/table.h"
#include "reprise/reprise.h"
#include "runtime/graph_cache.h"

namespace reprise {
namespace {

/// Returns 0 if the text could not be made.
size_t write_json(const std::function<Json()>& make, char* out, size_t capacity) noexcept {
  try {
    const std::string text = json_text(make());
    if (out != nullptr && capacity > 0) out[text.copy(out, capacity - 1)] = '\0';
    return text.size() + 1;
  } catch (const std::exception&) {
    return 0;
  }
}

std::vector<std::string> tiles_of(const Adapter& adapter) {
  std::vector<std::string> names;
  for (const Tile& tile : description_of(adapter.capabilities).tiles) {
    if (tile.fits(adapter.capabilities.limits)) names.push_back(to_string(tile));
  }
  return names;
}

/// A null `backend` is the default one.
Json keep_tuning_json(const char* backend, size_t device, const char* winners) {
  try {
    const Devices& all = devices_of(backend == nullptr ? default_backend() : backend);
    require(device < all.list.size() && winners != nullptr, "no such device, or no winners");
    return {{"file", add_winners(as_last_opened(all.list[device]).first(), winners)}};
  } catch (const Error& error) {
    return {{"problem", error.what()}};
  }
}

Json device_json(size_t id, const Routes& device) {
  const Adapter& adapter = device.first();
  // A record's `backend` and `id` select its device, and its `id` alone does if it is the
  // default's.
  const std::vector<Adapter>& own = adapters(adapter.backend).list;
  const bool has_same_id = id < own.size() && &own[id] == &adapter;
  constexpr std::array kKinds{"discrete", "integrated", "other", "software"};
  const Limits& limits = adapter.capabilities.limits;
  const MatrixUnit& unit = limits.matrix;
  return {{"id", id},
          {"backend", has_same_id ? adapter.backend : kAutoBackend},
          {"api", adapter.api},
          {"name", adapter.capabilities.name},
          {"driver", adapter.driver},
          {"kind", kKinds[static_cast<size_t>(adapter.capabilities.kind)]},
          {"f16", limits.f16},
          {"timestamps", limits.timestamps},
          {"max_binding_bytes", limits.binding_bytes},
          {"max_buffer_bytes", limits.buffer_bytes},
          {"workgroup_bytes", limits.workgroup_bytes},
          {"tiles", tiles_of(adapter)},
          {"matrix", unit ? Json{unit.rows, unit.columns, unit.depth} : Json()},
          {"subgroup", limits.subgroup},
          {"runs_on", adapter.backend},
          {"reason", device.reason}};
}

Json devices_and_problem(const Devices& all) {
  Json records = Json::array();
  for (const Routes& device : all.list)
    records.push_back(device_json(records.size(), as_last_opened(device)));
  return {{"devices", records}, {"problem", records.empty() ? Json(all.problem) : Json()}};
}

Json devices_json(const char* backend) {
  try {
    return devices_and_problem(devices_of(backend == nullptr ? default_backend() : backend));
  } catch (const Error& error) {
    return devices_and_problem({{}, error.what()});
  }
}

Json backends_json() {
  Json records = Json::array();
  for (const std::string& name : backends()) {
    records.push_back({{"name", name}});
    records.back().update(devices_and_problem(devices_of(name)));
  }
  return {{"backends", records}};
}

Json operators_json() {
  Json records = Json::array();
  for (const auto& [key, row] : operators().rows()) {
    if (!key.first.starts_with(kInternalDomain))
      records.push_back({{"domain", key.first}, {"name", key.second}, {"since", row.since}});
  }
  return records;
}

}  // namespace
}  // namespace reprise

void RepriseGetStats(RepriseStats* stats, size_t size) {
  const reprise::Counters& c = reprise::counters();
  // A forked child has none of the threads that would finish them.
  const uint64_t pending = reprise::has_inherited_devices() ? 0 : c.pending_compilations.load();
  const RepriseStats now{c.shader_compilations,
                         c.captures,
                         c.replays,
                         c.dispatches,
                         c.submits,
                         c.buffers_created,
                         c.device_bytes,
                         c.waits,
                         c.bytes_staged,
                         c.background_compilations,
                         pending,
                         c.programs_compiled,
                         c.programs_loaded,
                         c.bytes_uploaded,
                         c.bytes_downloaded};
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
  return RepriseDescribeDevicesOf(nullptr, text, capacity);
}

size_t RepriseDescribeDevicesOf(const char* backend, char* text, size_t capacity) {
  return reprise::write_json([=] { return reprise::devices_json(backend); }, text, capacity);
}

size_t RepriseDescribeBackends(char* text, size_t capacity) {
  return reprise::write_json(reprise::backends_json, text, capacity);
}

size_t RepriseDescribeOperators(char* text, size_t capacity) {
  return reprise::write_json(reprise::operators_json, text, capacity);
}

size_t RepriseKeepTuning(size_t device, const char* winners, char* text, size_t capacity) {
  return RepriseKeepTuningOf(nullptr, device, winners, text, capacity);
}

size_t RepriseKeepTuningOf(const char* backend, size_t device, const char* winners, char* text,
                           size_t capacity) {
  return reprise::write_json([=] { return reprise::keep_tuning_json(backend, device, winners); },
                             text, capacity);
}
