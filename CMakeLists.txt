cmake_minimum_required(VERSION 3.25)

# pyproject.toml holds the one version number.
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
project(reprise VERSION ${version} LANGUAGES CXX)

option(REPRISE_TESTS "Build the C++ tests" OFF)
set(REPRISE_SANITIZE "" CACHE STRING "Sanitizers: address,undefined or thread")
set(REPRISE_ORT_INCLUDE_DIR "" CACHE PATH "Folder of onnxruntime_c_api.h; fetched if empty")
set(REPRISE_TARGET_PACKAGES "" CACHE PATH "When cross-building, the target's own Python packages")

include(cmake/Compiler.cmake)
include(cmake/FindPackages.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
file(GLOB_RECURSE reader_sources CONFIGURE_DEPENDS src/onnx/reader/*.cpp)
file(GLOB_RECURSE web_sources CONFIGURE_DEPENDS src/web/*.cpp src/device/browser/*.cpp)
file(GLOB_RECURSE provider_sources CONFIGURE_DEPENDS src/provider/*.cpp)
file(GLOB_RECURSE webgpu_sources CONFIGURE_DEPENDS src/device/webgpu/*.cpp)
file(GLOB_RECURSE opencl_sources CONFIGURE_DEPENDS src/device/opencl/*.cpp)
file(GLOB_RECURSE vulkan_sources CONFIGURE_DEPENDS src/device/vulkan/*.cpp)
list(REMOVE_ITEM core_sources ${provider_sources} ${webgpu_sources} ${opencl_sources}
  ${vulkan_sources} ${reader_sources} ${web_sources})

if(EMSCRIPTEN)
  include(cmake/Web.cmake)
  return()
endif()

include(cmake/Install.cmake)
include(cmake/Packages.cmake)

# An API's headers are given only to the folder that may use them, hence a target for each.
reprise_target(reprise_webgpu OBJECT ${webgpu_sources})
target_link_libraries(reprise_webgpu PRIVATE reprise_webgpu_headers)
reprise_target(reprise_opencl OBJECT ${opencl_sources})
target_include_directories(reprise_opencl SYSTEM PRIVATE "${opencl_dir}")
reprise_target(reprise_vulkan OBJECT ${vulkan_sources})
target_include_directories(reprise_vulkan SYSTEM PRIVATE
  "${vulkan_dir}/include" "${allocator_dir}/include")

reprise_target(reprise_core STATIC ${core_sources} $<TARGET_OBJECTS:reprise_webgpu>
  $<TARGET_OBJECTS:reprise_opencl> $<TARGET_OBJECTS:reprise_vulkan>)
target_include_directories(reprise_core SYSTEM PRIVATE "${spirv_dir}/include" "${boost_dir}")
target_include_directories(reprise_core SYSTEM PUBLIC "${json_dir}/include")
target_link_libraries(reprise_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/trace/verbose.cpp PROPERTIES
  COMPILE_DEFINITIONS REPRISE_VERSION="${PROJECT_VERSION}")

# A saved Program serves only the build that made it, and a version number does not tell builds apart.
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*.cpp src/*.h)
add_custom_command(OUTPUT build_id.cpp
  COMMAND "${CMAKE_COMMAND}" "-DSOURCES=${PROJECT_SOURCE_DIR}/src" -DOUTPUT=build_id.cpp
    -P "${PROJECT_SOURCE_DIR}/cmake/BuildId.cmake"
  DEPENDS ${all_sources} cmake/BuildId.cmake VERBATIM)
target_sources(reprise_core PRIVATE "${PROJECT_BINARY_DIR}/build_id.cpp")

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
include(cmake/Bundle.cmake)

if(REPRISE_TESTS)
  include(cmake/Tests.cmake)
endif()
