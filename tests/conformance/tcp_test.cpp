#include "conformance/conformance.h"

namespace railyard::test {

RY_CONFORMS(Tcp, on_each_memory({"", {.transport = "tcp"}}, true));
RY_CONFORMS(TcpNarrow, on_each_memory({.config = {.transport = "tcp", .channels = 3, .chunk_bytes = 20000, .window = 2},
                                       .workers = 4}));
RY_CONFORMS(TcpEncrypted, on_each_memory({"", {.transport = "tcp", .encrypt = true}}));
RY_CONFORMS(TcpCompressed, on_each_memory({"", {.transport = "tcp", .compress = "on"}}, true));
RY_CONFORMS(TcpCompressedEncrypted,
            on_each_memory({.config = {.transport = "tcp", .channels = 3, .compress = "on", .encrypt = true},
                            .workers = 4}));

}  // namespace railyard::test
