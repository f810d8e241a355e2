// A Program as text, for people.
#pragma once

#include <string>

#include "plan/layout.h"

namespace reprise {

/// The types and shapes of a step, as "f32[2,3] f32[3,4] -> f32[2,4]".
std::string shapes_text(const Program::Step& step, const Sizes& sizes);
/// The bytes of all that a dispatch binds.
int64_t bytes_moved(const Layout& layout, const Program::Dispatch& dispatch, const Sizes& sizes);
/// The Program's record for `explainFile`: one line of JSON.
std::string explain(const Program& program, const Sizes& sizes);

}  // namespace reprise
