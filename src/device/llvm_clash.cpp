#include "device/llvm_clash.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>

#include <string_view>
#endif

namespace reprise {

std::vector<std::string> clashing_llvms() {
  std::vector<std::string> files;
#ifdef __linux__
  const auto note = [](dl_phdr_info* library, size_t, void* out) {
    if (std::string_view(library->dlpi_name).find("/libLLVM") != std::string_view::npos)
      static_cast<std::vector<std::string>*>(out)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &files);
  std::erase_if(files, [](const std::string& file) {
    // One of the tables, which every version has had, and which cannot be mixed.
    constexpr const char* kTable =
        "_ZZN4llvm10FoldingSetINS_17AttributeListImplEE17getFoldingSetInfoEvE4Info";
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) return true;
    const auto owner = [&](const char* name) {
      Dl_info found{};
      void* address = dlsym(library, name);
      return address != nullptr && dladdr(address, &found) != 0 ? found.dli_fbase : nullptr;
    };
    const void* of_table = owner(kTable);
    const bool is_whole = of_table == nullptr || of_table == owner("LLVMContextCreate");
    dlclose(library);
    return is_whole;
  });
#endif
  return files;
}

}  // namespace reprise
