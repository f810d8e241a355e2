# The C++ tests. Those that go through ORT read REPRISE_LIBRARY and REPRISE_ORT_LIBRARY, which
# `./dev test` sets.

reprise_package(gtest gtest_prefix)
find_package(GTest CONFIG REQUIRED PATHS "${gtest_prefix}" NO_DEFAULT_PATH)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
if(REPRISE_SANITIZE)
  list(FILTER test_sources EXCLUDE REGEX growth_test) # It replaces operator new.
endif()
reprise_target(reprise_tests EXECUTABLE ${test_sources})
target_include_directories(reprise_tests PRIVATE "${PROJECT_SOURCE_DIR}/tests/cpp")
target_link_libraries(reprise_tests PRIVATE reprise_core reprise_ort_headers GTest::gtest_main)
target_precompile_headers(reprise_tests PRIVATE <gtest/gtest.h>)
add_dependencies(reprise_tests onnxruntime_ep_reprise)
# The engine loads its libraries from beside the program that it is in.
set_target_properties(reprise_tests PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib$<0:>")
