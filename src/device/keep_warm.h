// The option keepWarm: holding a GPU's clocks up between runs.
#pragma once

#include <optional>

#include "device/adapters.h"

namespace reprise {

/// Holds them for the rest of the process, or returns why it cannot.
std::optional<std::string> keep_warm(const Adapter& adapter);

}  // namespace reprise
