# The Vulkan backend and its packages. It is left out, with a warning, where they cannot be had.

find_path(REPRISE_VOLK_DIR volk.c DOC "Folder of volk.h and volk.c; Debian's is fetched if empty")
set(volk_dir "")
if(LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(volk_dir "${REPRISE_VOLK_DIR}")
  if(NOT volk_dir)
    reprise_package(volk volk_dir OPTIONAL)
  endif()
endif()
if(NOT volk_dir)
  message(WARNING "Building without backend=vulkan, which needs Linux on x86-64, and volk: "
    "install it, or set REPRISE_VOLK_DIR.")
  return()
endif()

reprise_package(vulkan-headers vulkan_headers)
reprise_package(vulkan-memory-allocator allocator)
reprise_package(glslang glslang)
reprise_package(spirv-tools spirv_tools)

reprise_target(reprise_vulkan OBJECT ${vulkan_sources})
target_include_directories(reprise_vulkan SYSTEM PRIVATE
  "${vulkan_headers}/include" "${allocator}/include" "${glslang}/include" "${volk_dir}")
target_sources(reprise_core PRIVATE $<TARGET_OBJECTS:reprise_vulkan>)
set_source_files_properties(src/device/adapters.cpp PROPERTIES COMPILE_DEFINITIONS REPRISE_VULKAN)

# glslang finds the other two in its own folder.
reprise_bundle_library("${glslang}/lib/libglslang.so" glslang)
reprise_bundle_library("${spirv_tools}/lib/libSPIRV-Tools.so" SPIRV-Tools)
reprise_bundle_library("${spirv_tools}/lib/libSPIRV-Tools-opt.so" SPIRV-Tools-opt)
reprise_bundle_licence("${glslang}/info/licenses/LICENSE.txt" glslang.txt)
reprise_bundle_licence("${spirv_tools}/info/licenses/LICENSE" spirv-tools.txt)
reprise_bundle_licence("${allocator}/info/licenses/LICENSE.txt" vulkan-memory-allocator.txt)
reprise_bundle_licence("${vulkan_headers}/info/licenses/LICENSES/Apache-2.0.txt" vulkan-headers.txt)
# volk's licence ends its header.
file(READ "${volk_dir}/volk.h" volk_header)
string(REGEX MATCH " \\* Copyright \\(c\\)[^\n]*\n \\*\n \\* Permission.*SOFTWARE\\.\n" volk_licence "${volk_header}")
file(WRITE "${PROJECT_BINARY_DIR}/volk.txt" "${volk_licence}")
reprise_bundle_licence("${PROJECT_BINARY_DIR}/volk.txt" volk.txt)
