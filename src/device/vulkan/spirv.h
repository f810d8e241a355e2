// From GLSL to SPIR-V, by glslang, which is loaded from beside Reprise's library when first needed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace reprise::vulkan {

/// Fails, saying what is missing, unless shaders can be compiled.
void load_glslang();
std::vector<uint32_t> compile_to_spirv(const std::string& glsl);

}  // namespace reprise::vulkan
