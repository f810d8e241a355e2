// The user's secret, with which the Programs in a compiled model are sealed. A Program is code for
// the driver and sizes for the host, which cannot be checked, so only a sealed one is ever used.
#pragma once

#include <string>
#include <string_view>

namespace reprise {

/// Under REPRISE_MODEL_KEY, or else a key among the user's settings, which is made if there is
/// none. Empty if none can be kept.
std::string make_seal(std::string_view text);
/// Makes no key.
bool is_sealed(std::string_view text, std::string_view seal);

}  // namespace reprise
