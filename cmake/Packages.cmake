# The headers and libraries of others, from the packages that tools/packages.py names.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS tools/packages.py)

function(reprise_package name result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -B -m tools.packages "--site=${REPRISE_TARGET_PACKAGES}" ${name}
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE
    RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "Could not get the package '${name}' with ${Python_EXECUTABLE}, which "
      "needs the build requirements of pyproject.toml. `./dev build` and pip install them.")
  endif()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

set(ort_include_dir "${REPRISE_ORT_INCLUDE_DIR}")
if(NOT ort_include_dir)
  reprise_package(ort ort_include_dir)
endif()
if(NOT EXISTS "${ort_include_dir}/onnxruntime_c_api.h")
  message(FATAL_ERROR "${ort_include_dir} does not hold onnxruntime_c_api.h")
endif()
add_library(reprise_ort_headers INTERFACE)
target_include_directories(reprise_ort_headers SYSTEM INTERFACE "${ort_include_dir}")

reprise_package(wgpu wgpu_dir)
file(GLOB wgpu_library "${wgpu_dir}/*wgpu_native-release${CMAKE_SHARED_LIBRARY_SUFFIX}")
file(GLOB wgpu_licence "${wgpu_dir}/../../wgpu-*.dist-info/licenses/LICENSE")
reprise_package(wgpu-licences wgpu_licences)
if(NOT wgpu_library)
  message(FATAL_ERROR "The Python package wgpu holds no wgpu-native for this platform")
endif()
add_library(reprise_webgpu_headers INTERFACE)
target_include_directories(reprise_webgpu_headers SYSTEM INTERFACE "${wgpu_dir}")

reprise_package(opencl opencl_dir)
reprise_package(vulkan-headers vulkan_dir)
reprise_package(vulkan-memory-allocator allocator_dir)
reprise_package(spirv-headers spirv_dir)
reprise_package(json json_dir)
