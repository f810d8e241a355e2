// Errors say whose problem they are. They become a status at every C boundary.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/text.h"

namespace reprise {

enum class Fault : uint8_t {
  invalid,      ///< the model, the inputs or the options are wrong
  unsupported,  ///< valid, but not something that runs on the device
  device,       ///< the adapter, its driver or its memory failed
  internal,     ///< a bug in Reprise
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : std::runtime_error(message), fault_(fault) {}
  Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <class... Parts>
[[noreturn]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, cat(fault == Fault::internal ? "internal error in Reprise: " : "", parts...));
}

/// The user's model or inputs must satisfy `condition`.
template <class... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) fail(Fault::invalid, parts...);
}

/// The device can only run this if `condition` holds.
template <class... Parts>
void support_only(bool condition, const Parts&... parts) {
  if (!condition) fail(Fault::unsupported, parts...);
}

/// An invariant of Reprise's own.
template <class... Parts>
void ensure(bool condition, const Parts&... parts) {
  if (!condition) fail(Fault::internal, parts...);
}

}  // namespace reprise
