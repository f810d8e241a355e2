// REPRISE_SHADER_DIR: a folder that gets a copy of each shader that is compiled, for other tools.
// A file that cannot be written is left out.
#pragma once

#include "shader/module.h"

namespace reprise {

bool dumps_shaders();
void dump_shader(const shader::Source& source);
/// Beside the shader, as text.
void dump_statistics(const shader::Source& source, const std::string& text);

}  // namespace reprise
