// A device that interprets shader modules. It has any size of subgroup and shape of matrix, which
// no driver here does, and fails on an index out of range or a subgroup that disagrees.
#pragma once

#include "device/adapters.h"

namespace reprise::test {

/// It lasts as long as the process, as every adapter must.
const Adapter& interpreter_of(Vendor vendor, const MatrixUnit& unit);

/// How many matrix products all interpreters have computed.
int64_t interpreted_products();

}  // namespace reprise::test
