railyard_find(GTest "libgtest-dev libgmock-dev" CONFIG)
include(GoogleTest)

# All that ctest runs.
add_custom_target(test_programs)

add_library(railyard_test_support INTERFACE)
target_include_directories(railyard_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(railyard_test_support INTERFACE railyard_base GTest::gmock)

set(tested_parts doubles base topology codec memory wire schedule transport engine conformance nccl sim fuzz)
if(RAILYARD_SANITIZE STREQUAL thread)
  list(REMOVE_ITEM tested_parts base topology codec wire schedule sim)  # They have one thread.
endif()
railyard_add_parts(. ${tested_parts})
if(RAILYARD_COMMAND)
  railyard_add_parts(. diagnose bench system)
endif()
