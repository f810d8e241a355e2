#include "shader/module.h"

namespace reprise::shader {

Source source_of(const Module& module, std::string code, const char* suffix) {
  Source source{std::move(code), suffix,         module.parameters > 0, {},
                module.threads,  module.subgroup};
  for (const Declaration& memory : module.declarations) {
    if (memory.access != Access::shared) source.bindings.push_back(memory.access);
  }
  return source;
}

}  // namespace reprise::shader
