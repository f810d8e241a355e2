# The C++ tests. Those that go through ORT read REPRISE_LIBRARY and REPRISE_ORT_LIBRARY, which
# `./dev test` sets.

reprise_package(gtest gtest_prefix)
find_package(GTest CONFIG REQUIRED PATHS "${gtest_prefix}" NO_DEFAULT_PATH)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
if(REPRISE_SANITIZE)
  list(FILTER test_sources EXCLUDE REGEX growth_test) # It replaces operator new.
endif()
set(engine_sources ${test_sources})
list(FILTER engine_sources INCLUDE REGEX tests/cpp/engine/)
list(REMOVE_ITEM test_sources ${engine_sources})

# The reader's library comes from Debian. The browser's code is only for clang-tidy here.
find_program(REPRISE_APT_GET apt-get)
if(REPRISE_APT_GET)
  reprise_package(protozero protozero_dir)
  list(APPEND engine_sources ${reader_sources})
  reprise_target(reprise_web OBJECT EXCLUDE_FROM_ALL ${web_sources})
  target_link_libraries(reprise_web PRIVATE reprise_core)
else()
  list(FILTER engine_sources EXCLUDE REGEX reader_test)
endif()

function(reprise_test_program name)
  reprise_target(${name} EXECUTABLE ${ARGN})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests/cpp")
  target_link_libraries(${name} PRIVATE reprise_core GTest::gtest_main)
  target_precompile_headers(${name} PRIVATE <gtest/gtest.h>)
  add_dependencies(${name} onnxruntime_ep_reprise)
  # The engine loads its libraries from beside the program that it is in.
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib$<0:>")
endfunction()

reprise_test_program(reprise_tests ${test_sources})
target_link_libraries(reprise_tests PRIVATE reprise_ort_headers)
# The engine's tests open a device themselves, in a process that has neither ORT nor the plugin.
reprise_test_program(reprise_engine_tests ${engine_sources})
target_include_directories(reprise_engine_tests SYSTEM PRIVATE ${protozero_dir})
