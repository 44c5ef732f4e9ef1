// Tests, between two machines, that revoking a lease stops a peer's access.
//
// On RDMA the sender's NIC writes without the owner's CPU, so revocation rests on the NIC and its driver, and only the
// real ones can show that it holds. The server lends a buffer and the client writes to it. The server revokes the
// lease with more writes on their way, and at once refills the buffer. A further write and a read must then fail, and
// no byte may change on either side. Last, a new lease must work.
#pragma once

#include "tools/bench/client.h"
#include "tools/bench/server.h"
#include "tools/doctor/check.h"

namespace railyard::bench {

/// Uses the transport of RAILYARD_TRANSPORT, and GPU 0 of each side that `mem` puts on a GPU. If the test passes, the
/// check's subject is the transport that carried the bytes. It is skipped if a machine lacks the transport or the GPU.
diagnose::Check check_revocation(const Target& target, Mem mem);

/// The server's side. It makes an engine of its own for the test, on a free port.
Status serve_revocation(const ServerOptions& server, Conversation& conversation);

}  // namespace railyard::bench
