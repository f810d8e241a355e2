// For operators that are defined in terms of standard ones.
#pragma once

#include "ops/table.h"

namespace reprise {

/// The first output of the standard operator `type`.
Tensor lower_as(const Context& c, const std::string& type, std::vector<Tensor> inputs,
                Attributes attributes = {}, int version = kNewestOpset);

}  // namespace reprise
