# The shared library, and the package that find_package(railyard) and pkg-config find.
include(CMakePackageConfigHelpers)

add_library(railyard_shared SHARED)
add_library(railyard::railyard ALIAS railyard_shared)
foreach(part ${library_parts})
  target_sources(railyard_shared PRIVATE $<TARGET_OBJECTS:railyard_${part}>)
  target_link_libraries(railyard_shared PRIVATE railyard_${part})
endforeach()
target_include_directories(railyard_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(railyard_shared INTERFACE cxx_std_20)

# Before 1.0, each minor release may change the ABI.
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(railyard_shared PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_target_properties(railyard_shared PROPERTIES
  OUTPUT_NAME railyard EXPORT_NAME railyard LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/railyard)
install(TARGETS railyard_shared EXPORT railyard INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/railyard TYPE INCLUDE)
install(EXPORT railyard NAMESPACE railyard:: FILE railyardConfig.cmake DESTINATION ${package_folder})
# Source code that was written for an earlier release still compiles.
write_basic_package_version_file(railyardConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/railyardConfigVersion.cmake DESTINATION ${package_folder})
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/railyard.pc.in railyard.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/railyard.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(TARGETS nccl-net-railyard LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(RAILYARD_COMMAND)
  install(TARGETS railyard_command)
endif()
install(FILES LICENSE TYPE DOC)
