// Constants of 8-bit and 4-bit floats, and KV caches of 8-bit ones. They stay codes, and are
// decoded where they are read.
#pragma once

#include "ops/foreign/replacement.h"

namespace reprise {

void replace_minifloats(Replacement& r, StandIns& stand_ins);

}  // namespace reprise
