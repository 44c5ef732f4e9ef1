# The toolchain file of the portable wheel. $RAILYARD_TOOLCHAIN is the conda environment that ./dev wheel creates from
# tools/manylinux.
set(toolchain $ENV{RAILYARD_TOOLCHAIN})
set(CMAKE_C_COMPILER ${toolchain}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${toolchain}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_CUDA_COMPILER ${toolchain}/bin/nvcc)
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})

# This machine's own libraries may need a newer glibc, so none of them may be found.
list(APPEND CMAKE_PREFIX_PATH
     ${toolchain} ${toolchain}/targets/x86_64-linux ${toolchain}/x86_64-conda-linux-gnu/sysroot/usr)
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(ENV{PKG_CONFIG_LIBDIR} ${toolchain}/lib/pkgconfig)
unset(ENV{PKG_CONFIG_PATH})

# The libstdc++ of RHEL 8 is too old for C++20, so each binary has its own copy, hidden from the rest of the process.
# libgcc_s stays shared, because pthread_exit() unwinds with it.
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--as-needed")
endforeach()
# A shared fmt would allocate strings with the system's libstdc++, which that copy would then free.
set(CMAKE_CXX_FLAGS_INIT -DFMT_HEADER_ONLY)

set(RAILYARD_MANYLINUX ${toolchain})
