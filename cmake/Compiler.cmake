# How every target is compiled and linked.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)

find_program(REPRISE_CCACHE ccache)
if(REPRISE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER AND NOT MSVC)
  # Without these two allowances ccache skips every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    "${CMAKE_COMMAND}" -E env CCACHE_SLOPPINESS=pch_defines,time_macros "${REPRISE_CCACHE}")
endif()

if(MSVC)
  add_compile_options(/W4 /permissive- /utf-8 /bigobj)
else()
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
endif()

if(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _CRT_SECURE_NO_WARNINGS)
endif()

if(REPRISE_SANITIZE)
  add_compile_options(
    -fsanitize=${REPRISE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${REPRISE_SANITIZE})
endif()

# Adds a library (STATIC, OBJECT, SHARED) or an EXECUTABLE that sees the project's headers.
function(reprise_target name kind)
  if(kind STREQUAL "EXECUTABLE")
    add_executable(${name} ${ARGN})
  else()
    add_library(${name} ${kind} ${ARGN})
  endif()
  target_include_directories(${name}
    PRIVATE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  # clang-tidy compiles without these, so a missing include is still found.
  target_precompile_headers(${name} PRIVATE
    <algorithm> <functional> <map> <memory> <mutex> <optional> <span> <sstream> <string>
    <unordered_map> <variant> <vector>)
endfunction()

# Hidden visibility alone would still export the standard library's template instances, which could
# then replace the host's. The library also stays loaded once ORT lets go of it: the shared device
# and the drivers' threads outlive any session.
function(reprise_export_entry_points target)
  if(APPLE AND REPRISE_ZIG)
    # Its linker takes no list. Its C++ library is hidden but for `new` and `delete`, which are weak
    # definitions, and so give way to those that the host has loaded.
  elseif(APPLE)
    foreach(symbol CreateEpFactories ReleaseEpFactory Reprise*)
      target_link_options(${target} PRIVATE "LINKER:-exported_symbol,_${symbol}")
    endforeach()
  elseif(WIN32)
    if(MSVC)
      target_link_options(${target} PRIVATE /EXPORT:CreateEpFactories /EXPORT:ReleaseEpFactory)
    endif()
  else()
    set(script "${PROJECT_SOURCE_DIR}/cmake/exports.map")
    target_link_options(${target} PRIVATE "LINKER:--version-script=${script}" "LINKER:-z,nodelete")
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${script}")
    if(NOT REPRISE_SANITIZE) # Clang leaves a sanitizer's symbols to the executable.
      target_link_options(${target} PRIVATE "LINKER:--no-undefined")
    endif()
  endif()
endfunction()
