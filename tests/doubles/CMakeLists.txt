add_library(railyard_doubles STATIC fake_codec.cpp fake_devices.cpp fake_memory.cpp fake_streams.cpp test_gpu.cpp
                                    netplugin/test_plugin.cpp)
target_link_libraries(railyard_doubles PUBLIC railyard_memory railyard_test_support ${CMAKE_DL_LIBS})
if(RAILYARD_HAS_CUDA)
  target_sources(railyard_doubles PRIVATE cuda/cuda_test_gpu.cpp cuda/test_kernels.cu)
endif()
add_subdirectory(efa)
add_subdirectory(verbs)
