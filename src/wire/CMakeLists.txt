railyard_find_module(libgcrypt libgcrypt20-dev)

railyard_part(wire USES railyard_memory PkgConfig::libgcrypt)
