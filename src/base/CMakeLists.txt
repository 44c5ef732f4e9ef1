railyard_find(fmt libfmt-dev)
railyard_find_module(libsodium libsodium-dev)
railyard_find_module(libisal libisal-dev)

railyard_part(base USES PkgConfig::libsodium PkgConfig::libisal fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(railyard_base PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(railyard_base PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")
if(fmt_VERSION VERSION_GREATER_EQUAL 12.2)
  # From this release on, <fmt/core.h> declares fmt::format only on request.
  target_compile_definitions(railyard_base PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
