railyard_add_parts(. tcp local rdma fabric netplugin)
