// Constants of 8-bit floats. They stay bytes, and are decoded where they are read.
#pragma once

#include "ops/foreign/replacement.h"

namespace reprise {

void replace_float8(Replacement& r, StandIns& stand_ins);

}  // namespace reprise
