// What `reprise tune` measured on one adapter and driver. docs/tuning.md gives the format.
#pragma once

#include "device/adapters.h"
#include "kernels/tuning.h"

namespace reprise {

/// The latest first. Lines that are damaged, foreign or newer are left out, with one warning.
std::vector<Winner> read_winners(const Adapter& adapter,
                                 const std::function<void(const std::string&)>& warn);

/// Appends lines of "TYPE BATCHxROWSxCOLUMNSxDEPTH TILE", or none if one is not valid. Returns the
/// file's path.
std::string add_winners(const Adapter& adapter, std::string_view lines);

}  // namespace reprise
