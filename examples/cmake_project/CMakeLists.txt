# A project of its own, which uses an installed Reprise: see docs/c-and-cpp.md.
cmake_minimum_required(VERSION 3.25)
project(reprise_example LANGUAGES C CXX)

find_package(reprise 0.1 CONFIG REQUIRED)
find_path(ORT_INCLUDE_DIR onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

add_executable(named_graphs named_graphs.cpp)
target_compile_features(named_graphs PRIVATE cxx_std_17)
target_include_directories(named_graphs SYSTEM PRIVATE "${ORT_INCLUDE_DIR}")
target_link_libraries(named_graphs PRIVATE reprise::reprise "${ORT_LIBRARY}")
# ONNX Runtime loads a provider by its path.
target_compile_definitions(named_graphs PRIVATE REPRISE_PATH="$<TARGET_FILE:reprise::reprise>")

add_executable(devices devices.c)
target_link_libraries(devices PRIVATE reprise::reprise)
