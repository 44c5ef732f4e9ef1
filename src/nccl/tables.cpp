#include "nccl/tables.h"

#include <atomic>
#include <climits>
#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "nccl/deferral.h"
#include "nccl/network.h"
#include "transport/netplugin/loader.h"

namespace railyard::nccl {
namespace {

using abi::Outcome;

// `test` reports a size as an int.
constexpr std::size_t kMostMessageBytes = INT_MAX;
constexpr int kMostConnections = 65536;

// From version 9, NCCL passes this as the request of a receive whose buffer the GPU polls, unless that is turned off.
void* const kCompletionIsOptional = reinterpret_cast<void*>(1);
std::atomic<bool> nccl_marks_polled_receives = false;
std::atomic<bool> blocks_nccl = false;

Outcome outcome_for(Code code) {
  switch (code) {
    case Code::invalid_argument: return Outcome::invalid_argument;
    case Code::truncated: return Outcome::invalid_usage;
    case Code::protocol: return Outcome::internal;
    case Code::revoked:
    case Code::stale:
    case Code::deadline:
    case Code::unreachable:
    case Code::peer_lost:
    case Code::corrupt: return Outcome::remote;
    default: return Outcome::system;
  }
}

// Turns an error or an exception into NCCL's result, and explains it in NCCL's log.
template <class Work>
Outcome answer(Work work) noexcept {
  try {
    const Status status = work();
    if (status) return Outcome::success;
    nccl_warning(status.error().message);
    return outcome_for(status.error().code);
  } catch (const std::exception& error) {
    nccl_warning(error.what());
    return Outcome::system;
  }
}

// NCCL holds either end as a pointer to its Connection.
template <class Kind = Connection>
Kind& connection_at(void* pointer) {
  return static_cast<Kind&>(*static_cast<Connection*>(pointer));
}

Outcome init(abi::Logger logger) {
  set_nccl_logger(logger);
  if (const auto& deferral = deferral_of_this_process()) {
    nccl_info(describe(*deferral));
    return Outcome::invalid_usage;
  }
  nccl_marks_polled_receives = env("NCCL_NET_OPTIONAL_RECV_COMPLETION").value_or("1") == "1";
  return answer([] {
    Status started = Network::start();
    if (!started && must_encrypt(all_variables())) {
      // If this failed, NCCL would go on in the clear. It is shown a device instead, on which every connection fails.
      log(LogLevel::error, "the NCCL plugin cannot start, and nothing else would encrypt: {}", started.error().message);
      blocks_nccl = true;
      return Status();
    }
    // Without NCCL_DEBUG, NCCL would go on over its own sockets without a word.
    if (!started) log(LogLevel::warning, "the NCCL plugin cannot start: {}", started.error().message);
    return started;
  });
}

Result<const std::vector<Device>*> shown_devices() {
  static const auto* const unusable = new std::vector(devices_for({{.name = "unusable"}}));
  const Result<Network*> network = Network::get();
  if (!network && !blocks_nccl) return network.error();
  return network ? &(*network)->devices() : unusable;
}

Outcome count_devices(int* count) {
  return answer([&]() -> Status {
    RY_ASSIGN(const auto* devices, shown_devices());
    *count = static_cast<int>(devices->size());
    return {};
  });
}

template <int Version>
Outcome get_properties(int index, abi::Properties<Version>* properties) {
  return answer([&]() -> Status {
    RY_ASSIGN(const auto* devices, shown_devices());
    if (static_cast<std::size_t>(index) >= devices->size()) {
      return fail(Code::invalid_argument, "there is no device {}", index);
    }
    const Device& device = (*devices)[index];
    *properties = {.name = device.name.c_str(),
                   .pci_path = device.pci_path.empty() ? nullptr : device.pci_path.c_str(),
                   .guid = static_cast<std::uint64_t>(index),
                   .memory_kinds = abi::kHostMemory,
                   .mbits_per_s = device.mbits_per_s,
                   .max_comms = kMostConnections,
                   .max_grouped_receives = 1};
    if constexpr (Version >= 9) {
      properties->fused_devices = {1, index};
      properties->max_message_bytes = properties->max_collective_bytes = kMostMessageBytes;
    }
    if constexpr (Version >= 11) properties->max_multi_request = 1;
    if constexpr (Version >= 12) properties->rail = properties->plane = -1;
    return {};
  });
}

// NCCL's handles have no particular alignment, so they are copied.
Outcome listen(int /*device*/, void* handle_bytes, void** listener) {
  return answer([&]() -> Status {
    RY_ASSIGN(Network* const network, Network::get());
    abi::Handle handle;
    *listener = network->listen(handle).release();
    std::memcpy(handle_bytes, handle.bytes.data(), sizeof handle);
    return {};
  });
}

Outcome connect(int /*device*/, void* handle_bytes, void** sender, abi::DeviceHandle** /*offload*/) {
  *sender = nullptr;
  return answer([&]() -> Status {
    RY_ASSIGN(Network* const network, Network::get());
    abi::Handle handle;
    std::memcpy(handle.bytes.data(), handle_bytes, sizeof handle);
    RY_ASSIGN(std::unique_ptr<Connection> connection, network->connect(handle));
    *sender = connection.release();
    return {};
  });
}

Outcome accept(void* listener, void** receiver, abi::DeviceHandle** /*offload*/) {
  *receiver = nullptr;
  return answer([&]() -> Status {
    RY_ASSIGN(std::unique_ptr<Connection> connection, static_cast<Listener*>(listener)->accept());
    *receiver = connection.release();
    return {};
  });
}

Outcome register_memory(void* connection, void* data, std::size_t bytes, int kind, void** memory) {
  return answer([&]() -> Status {
    if (kind != abi::kHostMemory) return fail(Code::invalid_argument, "the plugin takes host memory only");
    RY_ASSIGN(*memory, connection_at(connection).register_memory(data, bytes));
    return {};
  });
}

Outcome deregister_memory(void* connection, void* memory) {
  connection_at(connection).deregister_memory(static_cast<Registration*>(memory));
  return Outcome::success;
}

// A negative int of version 8 comes out too large as well.
Status check_size(std::size_t bytes) {
  if (bytes <= kMostMessageBytes) return {};
  return fail(Code::invalid_argument, "a message has at most {} bytes, not {}", kMostMessageBytes, bytes);
}

// Tags only tell the buffers of a grouped receive apart, and the plugin has none of those.
template <class Size>
Outcome send(void* sender, void* data, Size bytes, int /*tag*/, void* memory, void** request) {
  *request = nullptr;
  return answer([&]() -> Status {
    RY_TRY(check_size(bytes));
    RY_ASSIGN(*request, connection_at<Sender>(sender).send(data, bytes, static_cast<Registration*>(memory)));
    return {};
  });
}

template <int Version, class Size>
Outcome receive(void* receiver, int count, void** data, Size* room, int* /*tags*/, void** memory, void** request) {
  const bool polled = Version < 9 || !nccl_marks_polled_receives || *request == kCompletionIsOptional;
  *request = nullptr;
  return answer([&]() -> Status {
    if (count != 1) return fail(Code::invalid_argument, "a receive has one buffer, not {}", count);
    RY_TRY(check_size(*room));
    const auto* registration = memory != nullptr ? static_cast<Registration*>(*memory) : nullptr;
    RY_ASSIGN(*request, connection_at<Receiver>(receiver).receive(*data, *room, registration, polled));
    return {};
  });
}

// Host memory needs no flush.
Outcome flush(void* /*receiver*/, int /*count*/, void** /*data*/, int* /*bytes*/, void** /*memory*/, void** request) {
  *request = nullptr;
  return Outcome::success;
}

Outcome test(void* pointer, int* done, int* bytes) {
  *done = 0;
  return answer([&]() -> Status {
    Request& request = *static_cast<Request*>(pointer);
    RY_ASSIGN(const std::optional<std::size_t> size, request.connection->test(request));
    *done = size ? 1 : 0;
    if (size && bytes != nullptr) *bytes = static_cast<int>(*size);
    return {};
  });
}

template <class Kind>
Outcome destroy(void* pointer) {
  delete static_cast<Kind*>(pointer);
  return Outcome::success;
}

// Later versions add a profiler, a traffic class and a context for each communicator. None of them is used.
template <int Version>
constexpr abi::Table<Version> make_table() {
  using Size = typename abi::Table<Version>::MessageSize;
  abi::Table<Version> table{.name = transport::netplugin::kOwnPluginName.data(),
                            .devices = count_devices,
                            .get_properties = get_properties<Version>,
                            .accept = accept,
                            .register_memory = register_memory,
                            .deregister_memory = deregister_memory,
                            .flush = flush,
                            .test = test,
                            .close_send = destroy<Connection>,
                            .close_receive = destroy<Connection>,
                            .close_listen = destroy<Listener>};
  if constexpr (Version < 10) {
    table.init = init;
    table.listen = listen;
    table.connect = connect;
    table.send = send<Size>;
    table.receive = receive<Version, Size>;
  } else {
    table.send = [](void* sender, void* data, Size bytes, int tag, void* memory, void*, void** request) {
      return send(sender, data, bytes, tag, memory, request);
    };
    table.receive = [](void* receiver, int count, void** data, Size* room, int* tags, void** memory, void**,
                       void** request) { return receive<Version>(receiver, count, data, room, tags, memory, request); };
  }
  if constexpr (Version == 10) {
    table.init = [](abi::Logger logger, abi::Profiler) { return init(logger); };
    table.listen = listen;
    table.connect = [](int device, abi::CommConfig*, void* handle, void** sender, abi::DeviceHandle** offload) {
      return connect(device, handle, sender, offload);
    };
  }
  if constexpr (Version >= 11) {
    table.init = [](void** context, std::uint64_t, abi::CommConfig*, abi::Logger logger, abi::Profiler) {
      *context = nullptr;
      return init(logger);
    };
    table.listen = [](void*, int device, void* handle, void** listener) { return listen(device, handle, listener); };
    table.connect = [](void*, int device, void* handle, void** sender, abi::DeviceHandle** offload) {
      return connect(device, handle, sender, offload);
    };
    table.finalize = [](void*) { return Outcome::success; };
  }
  return table;
}

template <int Version>
abi::Table<Version> exported_table = make_table<Version>();

}  // namespace

void* table_for(int version) {
  switch (version) {
    case 8: return &exported_table<8>;
    case 9: return &exported_table<9>;
    case 10: return &exported_table<10>;
    case 11: return &exported_table<11>;
    case 12: return &exported_table<12>;
    default: return nullptr;
  }
}

}  // namespace railyard::nccl
