# Builds as part of railyard, or alone against an installed one.
cmake_minimum_required(VERSION 3.22)
project(railyard_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(railyard 0.1 REQUIRED)
endif()
add_executable(write_blocks write_blocks.cpp)
target_link_libraries(write_blocks PRIVATE railyard::railyard)
