#pragma once

namespace reprise {

/// A digest of the source that this library was built from. cmake/BuildId.cmake defines it.
const char* build_id();

}  // namespace reprise
