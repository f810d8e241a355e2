#include "device/vulkan/spirv.h"

#include <glslang/Include/glslang_c_interface.h>

#include <memory>

#include "base/error.h"
#include "base/platform.h"

namespace reprise::vulkan {
namespace {

// clang-format off
#define REPRISE_GLSLANG_FUNCTIONS(X) \
  X(initialize_process) X(shader_create) X(shader_delete) X(shader_preprocess) \
  X(shader_parse) X(shader_get_info_log) X(program_create) X(program_delete) \
  X(program_add_shader) X(program_link) X(program_get_info_log) X(program_SPIRV_generate) \
  X(program_SPIRV_get_size) X(program_SPIRV_get)
// clang-format on

struct Glslang {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a member's name
#define REPRISE_DECLARE(name) decltype(&glslang_##name) name;
  REPRISE_GLSLANG_FUNCTIONS(REPRISE_DECLARE)
#undef REPRISE_DECLARE
};

const Glslang& glslang() {
  static const Glslang functions = [] {
    const SharedLibrary library = SharedLibrary::beside_this_one("glslang");
    Glslang loaded{};
#define REPRISE_LOAD(name) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(library.symbol("glslang_" #name));
    REPRISE_GLSLANG_FUNCTIONS(REPRISE_LOAD)
#undef REPRISE_LOAD
    loaded.initialize_process();
    return loaded;
  }();
  return functions;
}

/// What the printer's shaders need. The device's own limits were kept when they were built.
glslang_resource_t resources() {
  glslang_resource_t limits{};
  limits.max_compute_work_group_size_x = 1 << 16;
  limits.max_compute_work_group_size_y = limits.max_compute_work_group_size_z = 1;
  limits.max_draw_buffers = 1;
  limits.limits = {true, true, true, true, true, true, true, true, true};
  return limits;
}

}  // namespace

void load_glslang() {
  try {
    glslang();
  } catch (const Error& error) {
    fail(Fault::device, "backend=vulkan needs glslang. Install Reprise again: ", error.what());
  }
}

std::vector<uint32_t> compile_to_spirv(const std::string& glsl) {
  const Glslang& g = glslang();
  const glslang_resource_t limits = resources();
  const glslang_input_t input{.language = GLSLANG_SOURCE_GLSL,
                              .stage = GLSLANG_STAGE_COMPUTE,
                              .client = GLSLANG_CLIENT_VULKAN,
                              .client_version = GLSLANG_TARGET_VULKAN_1_3,
                              .target_language = GLSLANG_TARGET_SPV,
                              .target_language_version = GLSLANG_TARGET_SPV_1_6,
                              .code = glsl.c_str(),
                              .default_version = 460,
                              .default_profile = GLSLANG_NO_PROFILE,
                              .resource = &limits};
  const std::unique_ptr<glslang_shader_t, decltype(g.shader_delete)> shader(g.shader_create(&input),
                                                                            g.shader_delete);
  if (g.shader_preprocess(shader.get(), &input) == 0 || g.shader_parse(shader.get(), &input) == 0)
    fail(Fault::internal, "a shader does not compile: ", g.shader_get_info_log(shader.get()));
  const std::unique_ptr<glslang_program_t, decltype(g.program_delete)> program(g.program_create(),
                                                                               g.program_delete);
  g.program_add_shader(program.get(), shader.get());
  if (g.program_link(program.get(), GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT) == 0)
    fail(Fault::internal, "a shader does not link: ", g.program_get_info_log(program.get()));
  g.program_SPIRV_generate(program.get(), GLSLANG_STAGE_COMPUTE);
  std::vector<uint32_t> words(g.program_SPIRV_get_size(program.get()));
  g.program_SPIRV_get(program.get(), words.data());
  return words;
}

}  // namespace reprise::vulkan
