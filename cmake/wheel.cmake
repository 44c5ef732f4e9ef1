# What a wheel holds besides the Python files. The toolchain file manylinux.cmake sets RAILYARD_MANYLINUX.
install(TARGETS railyard_python LIBRARY DESTINATION railyard)
install(TARGETS railyard_command RUNTIME DESTINATION railyard/bin)
install(TARGETS nccl-net-railyard LIBRARY DESTINATION railyard/lib)

if(RAILYARD_MANYLINUX)
  # With this file, nothing is left for libhwy to provide, and the linker drops it.
  target_sources(railyard_codec PRIVATE ${PROJECT_SOURCE_DIR}/tools/manylinux/highway.cpp)
  target_compile_definitions(railyard_codec PRIVATE HWY_HEADER_ONLY)
endif()

# The licences of the libraries that are compiled in or copied in.
set(licenses railyard/licenses)
file(GLOB nanobind_license ${nanobind_DIR}/../../nanobind-*.dist-info/licenses/LICENSE)
install(FILES ${nanobind_license} DESTINATION ${licenses}/nanobind)
# nanobind includes robin-map, whose licence is the first comment of its header.
file(READ ${nanobind_DIR}/../ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "#ifndef" length)
string(SUBSTRING "${header}" 0 ${length} notice)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/LICENSE.robin-map "${notice}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/LICENSE.robin-map DESTINATION ${licenses}/nanobind)
if(RAILYARD_MANYLINUX)
  install(DIRECTORY ${RAILYARD_MANYLINUX}/licenses/ DESTINATION ${licenses})
else()
  # These are the system's libraries. Their licences are found where the system keeps them as Debian does.
  file(STRINGS ${PROJECT_SOURCE_DIR}/tools/packages.txt libraries REGEX "^build .*-dev$")
  list(TRANSFORM libraries REPLACE "^build " "")
  foreach(library ${libraries} libgpg-error-dev)
    file(REAL_PATH /usr/share/doc/${library}/copyright notice)
    install(FILES ${notice} DESTINATION ${licenses}/${library} OPTIONAL)
  endforeach()
endif()
