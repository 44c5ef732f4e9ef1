railyard_find_module(libhwy libhwy-dev)

railyard_part(codec USES railyard_base PkgConfig::libhwy)
# Highway includes tile.cpp once for each instruction set.
set_target_properties(railyard_codec PROPERTIES UNITY_BUILD OFF)
# Without inlining, each vector operation is a call, and the tests of a debug build would take minutes.
target_compile_options(railyard_codec PRIVATE $<$<CONFIG:Debug>:-O1>)
