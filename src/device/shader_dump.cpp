#include "device/shader_dump.h"

#include <algorithm>

#include "base/files.h"
#include "base/paths.h"
#include "base/platform.h"
#include "base/text.h"

namespace reprise {
namespace {

const std::string& folder() {
  static const auto& name = *new std::string(environment_variable("REPRISE_SHADER_DIR"));
  return name;
}

void dump(const shader::Source& source, const std::string& suffix, const std::string& contents) {
  if (kIsWeb || !dumps_shaders()) return;
  std::string kernel = source.kernel;
  std::ranges::replace(kernel, ' ', '.');
  std::ranges::replace(kernel, '/', '-');
  const auto file = path_of(folder()) / cat(kernel, '.', stable_hash(source.code), '.', suffix);
  if (std::error_code ignored; !std::filesystem::exists(file, ignored))
    replace_file(file, contents);
}

}  // namespace

bool dumps_shaders() { return !folder().empty(); }
void dump_shader(const shader::Source& source) { dump(source, source.suffix, source.code); }
void dump_statistics(const shader::Source& source, const std::string& text) {
  dump(source, "txt", text);
}

}  // namespace reprise
