cmake_minimum_required(VERSION 3.25)

# pyproject.toml holds the one version number.
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
project(reprise VERSION ${version} LANGUAGES CXX)

option(REPRISE_TESTS "Build the C++ tests" OFF)
set(REPRISE_SANITIZE "" CACHE STRING "Sanitizers: address,undefined or thread")
set(REPRISE_ORT_INCLUDE_DIR "" CACHE PATH "Folder of onnxruntime_c_api.h; fetched if empty")

include(cmake/Compiler.cmake)
include(cmake/Install.cmake)
include(cmake/Packages.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE provider_sources CONFIGURE_DEPENDS src/provider/*.cpp)
file(GLOB_RECURSE webgpu_sources CONFIGURE_DEPENDS src/device/webgpu/*.cpp)
file(GLOB_RECURSE opencl_sources CONFIGURE_DEPENDS src/device/opencl/*.cpp)
file(GLOB_RECURSE vulkan_sources CONFIGURE_DEPENDS src/device/vulkan/*.cpp)
list(REMOVE_ITEM core_sources ${provider_sources} ${webgpu_sources} ${opencl_sources}
  ${vulkan_sources})

# An API's headers are given only to the folder that may use them, hence a target for each.
reprise_target(reprise_webgpu OBJECT ${webgpu_sources})
target_link_libraries(reprise_webgpu PRIVATE reprise_webgpu_headers)
reprise_target(reprise_opencl OBJECT ${opencl_sources})
target_include_directories(reprise_opencl SYSTEM PRIVATE "${opencl_dir}")

reprise_target(reprise_core STATIC ${core_sources} $<TARGET_OBJECTS:reprise_webgpu>
  $<TARGET_OBJECTS:reprise_opencl>)
target_include_directories(reprise_core SYSTEM PUBLIC "${json_dir}/include")
target_link_libraries(reprise_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/trace/verbose.cpp PROPERTIES
  COMPILE_DEFINITIONS REPRISE_VERSION="${PROJECT_VERSION}")

include(cmake/Vulkan.cmake)

reprise_target(onnxruntime_ep_reprise SHARED ${provider_sources})
target_link_libraries(onnxruntime_ep_reprise PRIVATE reprise_core reprise_ort_headers)
target_compile_definitions(onnxruntime_ep_reprise
  PRIVATE REPRISE_BUILDING REPRISE_VERSION="${PROJECT_VERSION}")
# The empty expression stops multi-configuration generators from adding a subfolder.
set_target_properties(onnxruntime_ep_reprise PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib$<0:>"
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib$<0:>")
reprise_export_entry_points(onnxruntime_ep_reprise)
if(WIN32)
  set_target_properties(onnxruntime_ep_reprise PROPERTIES PREFIX "")
endif()

reprise_install(onnxruntime_ep_reprise)
reprise_bundle_library("${wgpu_library}" wgpu_native)
reprise_bundle_licence("${wgpu_licence}" wgpu.txt)
reprise_bundle_licence("${wgpu_licences}/LICENSE.MIT" wgpu-native-MIT.txt)
reprise_bundle_licence("${wgpu_licences}/LICENSE.APACHE" wgpu-native-Apache-2.0.txt)
reprise_bundle_licence("${wgpu_licences}/THIRDPARTY.yml" wgpu-native-crates.yml)
reprise_bundle_licence("${opencl_dir}/LICENSE" opencl-headers.txt)
reprise_bundle_licence("${json_dir}/info/licenses/LICENSE.MIT" nlohmann-json.txt)
if(EXISTS "${ort_include_dir}/LICENSE")
  reprise_bundle_licence("${ort_include_dir}/LICENSE" onnxruntime.txt)
endif()

if(REPRISE_TESTS)
  include(cmake/Tests.cmake)
endif()
