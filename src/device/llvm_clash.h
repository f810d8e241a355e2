// Software drivers compile with LLVM, and lavapipe and PoCL may each bring another version of it.
// Where both were built with GCC, the dynamic linker gives the later one the earlier one's tables,
// whatever the flags that they are loaded with. It then ends the process when it first compiles.
#pragma once

#include <string>
#include <vector>

namespace reprise {

/// The files of the loaded LLVMs that have another's tables.
std::vector<std::string> clashing_llvms();

}  // namespace reprise
