// Optional inputs. One that is left out arrives as a tensor of `shape_of_no_element`, so each
// choice of inputs gets a Program of its own, and the If that tests it costs nothing.
#pragma once

#include "ops/foreign/replacement.h"

namespace reprise {

void replace_optional(Replacement& r, StandIns& stand_ins);

}  // namespace reprise
