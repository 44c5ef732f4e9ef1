railyard_part(transport USES railyard_net railyard_schedule)

# Only their headers: the libraries are loaded at run time.
find_path(LIBFABRIC_INCLUDE_DIR rdma/fabric.h)
if(NOT LIBFABRIC_INCLUDE_DIR)
  railyard_missing("libfabric's headers" libfabric-dev)
endif()
find_path(LIBIBVERBS_INCLUDE_DIR infiniband/verbs.h)
if(NOT LIBIBVERBS_INCLUDE_DIR)
  railyard_missing("libibverbs' headers" libibverbs-dev)
endif()
target_include_directories(railyard_transport SYSTEM PUBLIC ${LIBFABRIC_INCLUDE_DIR} ${LIBIBVERBS_INCLUDE_DIR})
target_link_libraries(railyard_transport PUBLIC ${CMAKE_DL_LIBS})
