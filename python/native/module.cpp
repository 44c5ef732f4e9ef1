// railyard._core: the C++ API, translated and no more. The classes that users see are in python/railyard.
#include <nanobind/ndarray.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "calls.h"
#include "mailbox.h"
#include "stats.h"
#include "survey.h"

namespace railyard::python {
namespace {

/// Address, bytes, device, read-only, owner.
using BufferFields = std::tuple<std::uintptr_t, std::size_t, int, bool, nb::object>;

Buffer to_buffer(const BufferFields& fields) {
  const auto& [address, bytes, device, read_only, owner] = fields;
  return {reinterpret_cast<void*>(address), bytes, device, read_only, share(owner)};
}

nb::bytes to_bytes(const std::string& data) { return nb::bytes(data.data(), data.size()); }
std::string_view to_view(const nb::bytes& data) { return {data.c_str(), data.size()}; }

/// For the engine's calls that give an empty list when their time is up.
template <class T>
std::vector<T> take_queued(const Engine& engine, Result<std::vector<T>> (Engine::*take_some)(Timeout) const,
                           std::optional<double> timeout) {
  auto taken = in_slices(timeout, [&](Seconds slice) -> Result<std::vector<T>> {
    auto some = (engine.*take_some)(slice);
    if (some && some->empty()) return Error{Code::timeout, {}};
    return some;
  });
  if (!taken && taken.error().code == Code::timeout) return {};
  return unwrap(std::move(taken));
}

void bind_config(nb::module_& module) {
  nb::class_<Config>(module, "Config")
      .def(nb::init<>())
      .def_rw("name", &Config::name)
      .def_rw("listen", &Config::listen)
      .def_rw("advertise", &Config::advertise)
      .def_rw("compress", &Config::compress)
      .def_rw("encrypt", &Config::encrypt)
      .def_rw("key", &Config::key)
      .def_rw("rails", &Config::rails)
      .def_rw("transport", &Config::transport)
      .def_rw("channels", &Config::channels)
      .def_rw("chunk_bytes", &Config::chunk_bytes)
      .def_rw("window", &Config::window)
      .def_rw("policy", &Config::policy)
      .def_rw("tx_bindings", &Config::tx_bindings)
      .def_rw("rx_bindings", &Config::rx_bindings)
      .def_rw("affinity", &Config::affinity)
      .def_rw("net_plugin", &Config::net_plugin)
      .def_prop_rw(
          "peer_timeout", [](const Config& config) { return config.peer_timeout; },
          [](Config& config, double seconds) { config.peer_timeout = Seconds(seconds); });
}

void bind_transfer(nb::module_& module) {
  nb::class_<TransferOptions>(module, "TransferOptions")
      .def(
          "__init__",
          [](TransferOptions* self, const std::optional<nb::bytes>& notify, std::optional<std::uintptr_t> stream,
             std::optional<double> deadline, bool post_event) {
            TransferOptions options{
                {}, reinterpret_cast<Stream>(stream.value_or(0)), to_timeout(deadline), post_event, stream.has_value()};
            if (notify) options.notify = to_view(*notify);
            new (self) TransferOptions(std::move(options));
          },
          nb::arg("notify").none(), nb::arg("stream").none(), nb::arg("deadline").none(), nb::arg("post_event"))
      .def_ro("post_event", &TransferOptions::post_event);

  nb::class_<Transfer>(module, "Transfer")
      .def(
          "wait",
          [](const Transfer& transfer, std::optional<double> timeout) {
            const Status outcome = in_slices(timeout, [&](Seconds slice) { return transfer.wait(slice); });
            release_dropped();
            unwrap(outcome);
          },
          nb::arg("timeout").none())
      .def("hold_stream",
           [](const Transfer& transfer, int device, std::uintptr_t stream) {
             unwrap(in_slices(std::nullopt, [&](Seconds slice) {
               return transfer.hold_stream(device, reinterpret_cast<Stream>(stream), slice);
             }));
           })
      .def("done", &Transfer::done)
      .def("cancel", &Transfer::cancel, nb::call_guard<WithoutGil>())
      .def("on_done", post_when_done)
      .def("id", &Transfer::id)
      .def("seconds", [](const Transfer& transfer) { return transfer.duration().count(); })
      .def("nbytes", &Transfer::bytes);
}

void bind_region(nb::module_& module) {
  nb::enum_<Access>(module, "Access")
      .value("none", Access::none)
      .value("read", Access::read)
      .value("write", Access::write)
      .value("read_write", Access::read_write);

  nb::class_<Lease>(module, "Lease")
      .def("descriptor", [](const Lease& lease) { return to_bytes(lease.descriptor()); })
      .def("revoke", &Lease::revoke, nb::call_guard<WithoutGil>());

  nb::class_<Region>(module, "Region")
      .def("descriptor", [](const Region& region) { return to_bytes(region.descriptor()); })
      .def("nbytes", &Region::bytes)
      .def("device", &Region::device)
      .def("lease", [](const Region& region, Access access) { return unwrap(region.lease(access)); })
      .def("close", [](const Region& region) {
        without_gil([&] { region.close(); });
        release_dropped();
      });
}

/// Peer::write or Peer::read, given both of its overloads.
auto one_sided(Result<Transfer> (Peer::*whole)(const Region&, std::string_view, const TransferOptions&) const,
               Result<Transfer> (Peer::*in_spans)(const Region&, std::string_view, std::vector<Span>,
                                                  const TransferOptions&) const) {
  return [=](const Peer& peer, const Region& local, const nb::bytes& remote, nb::handle rows, std::size_t columns,
             const TransferOptions& options) {
    const std::string_view descriptor = to_view(remote);
    if (columns == 0) return unwrap(without_gil([&] { return (peer.*whole)(local, descriptor, options); }));
    std::vector<Span> spans = to_spans(rows, columns);
    return unwrap(without_gil([&] { return (peer.*in_spans)(local, descriptor, std::move(spans), options); }));
  };
}

/// Peer::send or Peer::recv.
auto two_sided(Result<Transfer> (Peer::*start)(Buffer, std::uint64_t, const TransferOptions&) const) {
  return [=](const Peer& peer, const BufferFields& fields, std::uint64_t tag, const TransferOptions& options) {
    Buffer buffer = to_buffer(fields);
    return unwrap(without_gil([&] { return (peer.*start)(std::move(buffer), tag, options); }));
  };
}

/// A local region, a descriptor, and spans as for to_spans().
using PartFields = std::tuple<Region, nb::bytes, nb::object, std::size_t>;
using Numbers = nb::ndarray<const std::uint64_t, nb::c_contig, nb::device::cpu>;

Result<Transfer> move_parts(const Peer& peer, bool writing, std::vector<Part> parts, const TransferOptions& options) {
  return writing ? peer.write(std::move(parts), options) : peer.read(std::move(parts), options);
}

/// Rows of three numbers, or of five.
std::vector<BlockList::Block> to_blocks(const Numbers& rows) {
  std::vector<BlockList::Block> blocks(rows.shape(0));
  const std::size_t columns = rows.shape(rows.ndim() - 1);
  for (std::size_t i = 0; i < blocks.size(); i++) {
    const std::uint64_t* row = rows.data() + i * columns;
    blocks[i] = {row[0], row[1], row[2], columns == 5 ? row[3] : 1, columns == 5 ? row[4] : 0};
  }
  return blocks;
}

void bind_blocks(nb::module_& module) {
  nb::class_<BlockList>(module, "BlockList")
      .def_static("local",
                  [](std::vector<Region> regions, const Numbers& rows) {
                    return unwrap(BlockList::local(std::move(regions), to_blocks(rows)));
                  })
      .def_static("remote",
                  [](const std::vector<nb::bytes>& descriptors, const Numbers& rows) {
                    std::vector<std::string> texts;
                    texts.reserve(descriptors.size());
                    for (const nb::bytes& descriptor : descriptors) texts.emplace_back(to_view(descriptor));
                    return unwrap(BlockList::remote(std::move(texts), to_blocks(rows)));
                  })
      .def("size", &BlockList::size);
}

void bind_peer(nb::module_& module) {
  nb::class_<Peer>(module, "Peer")
      .def("write", one_sided(&Peer::write, &Peer::write))
      .def("read", one_sided(&Peer::read, &Peer::read))
      .def("send", two_sided(&Peer::send))
      .def("recv", two_sided(&Peer::recv))
      .def("move_parts",
           [](const Peer& peer, bool writing, const std::vector<PartFields>& fields, const TransferOptions& options) {
             std::vector<Part> parts;
             parts.reserve(fields.size());
             for (const auto& [local, remote, rows, columns] : fields) {
               parts.push_back({local, std::string(to_view(remote)),
                                columns == 0 ? std::vector{Span{0, 0, local.bytes()}} : to_spans(rows, columns)});
             }
             return unwrap(without_gil([&] { return move_parts(peer, writing, std::move(parts), options); }));
           })
      .def("move_blocks",
           [](const Peer& peer, bool writing, const BlockList& local, const Numbers& indices, const BlockList& remote,
              const Numbers& remote_indices, const TransferOptions& options) {
             return unwrap(without_gil([&]() -> Result<Transfer> {
               auto parts = local.pair_with({indices.data(), indices.size()}, remote,
                                            {remote_indices.data(), remote_indices.size()});
               return parts ? move_parts(peer, writing, *std::move(parts), options) : parts.error();
             }));
           })
      .def("notify",
           [](const Peer& peer, const nb::bytes& message, const std::vector<Transfer>& after) {
             const std::string_view view = to_view(message);
             return unwrap(without_gil([&] { return peer.notify(view, after); }));
           })
      .def(
          "wait_connected",
          [](const Peer& peer, std::optional<double> timeout) {
            unwrap(in_slices(timeout, [&](Seconds slice) { return peer.wait_connected(slice); }));
          },
          nb::arg("timeout").none())
      .def("check", [](const Peer& peer) { unwrap(peer.status()); })
      .def("name", [](const Peer& peer) { return to_str(peer.name()); })
      .def("stats", [](const Peer& peer) { return to_dict(without_gil([&] { return peer.stats(); })); })
      .def("close", &Peer::close, nb::call_guard<WithoutGil>())
      .def("id", &Peer::id);
}

nb::list take_notifications(const Engine& engine, std::optional<double> timeout) {
  nb::list list;
  for (Notification& notification : take_queued(engine, &Engine::notifications, timeout)) {
    list.append(nb::make_tuple(std::move(notification.peer), to_bytes(notification.message)));
  }
  return list;
}

nb::list take_events(const Engine& engine, std::optional<double> timeout) {
  nb::list list;
  for (Event& event : take_queued(engine, &Engine::events, timeout)) {
    list.append(nb::make_tuple(event.kind, std::move(event.peer), std::move(event.transfer), to_str(event.rail),
                               to_str(event.reason)));
  }
  return list;
}

void bind_engine(nb::module_& module) {
  nb::enum_<Event::Kind>(module, "EventKind")
      .value("completed", Event::Kind::completed)
      .value("peer_lost", Event::Kind::peer_lost)
      .value("rail_down", Event::Kind::rail_down)
      .value("rail_up", Event::Kind::rail_up);

  nb::enum_<Engine::Queue>(module, "Queue")
      .value("notifications", Engine::Queue::notifications)
      .value("events", Engine::Queue::events)
      .value("callers", Engine::Queue::callers);

  nb::class_<Engine>(module, "Engine")
      .def_static("create",
                  [](const Config& config) { return unwrap(without_gil([&] { return Engine::create(config); })); })
      .def("address", &Engine::address)
      .def("name", [](const Engine& engine) { return to_str(engine.name()); })
      .def("port", &Engine::port)
      .def("event_fd", [](const Engine& engine) { return engine.event_fd(); })
      .def("queue_fd", [](const Engine& engine, Engine::Queue queue) { return unwrap(engine.event_fd(queue)); })
      .def("connect_async",
           [](const Engine& engine, const std::string& address, double timeout) {
             const Seconds limit = to_timeout(timeout).value_or(std::chrono::years(1));
             return unwrap(without_gil([&] { return engine.connect_async(address, limit); }));
           })
      .def(
          "accept",
          [](const Engine& engine, std::optional<double> timeout) {
            return unwrap(in_slices(timeout, [&](Seconds slice) { return engine.accept(slice); }));
          },
          nb::arg("timeout").none())
      .def("register",
           [](const Engine& engine, const std::vector<BufferFields>& fields, Access access) {
             std::vector<Buffer> segments(fields.size());
             std::transform(fields.begin(), fields.end(), segments.begin(), to_buffer);
             return unwrap(without_gil([&] { return engine.register_memory(std::move(segments), access); }));
           })
      .def("register_ranges",
           [](const Engine& engine, const nb::bytes& ranges, int device, nb::handle owner, Access access) {
             std::vector<Buffer> segments = to_segments(ranges, device, share(owner));
             return unwrap(without_gil([&] { return engine.register_memory(std::move(segments), access); }));
           })
      .def("notifications", take_notifications, nb::arg("timeout").none())
      .def("events", take_events, nb::arg("timeout").none())
      .def("stats", [](const Engine& engine) { return to_dict(without_gil([&] { return engine.stats(); })); })
      .def("close", [](const Engine& engine) {
        without_gil([&] { engine.close(); });
        release_dropped();
      });
}

}  // namespace
}  // namespace railyard::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_core, module) {
  using namespace railyard::python;
  // Handles that daemon threads hold at exit are never freed, and are no leak.
  nb::set_leak_warnings(false);
  module.def("version", [] { return to_str(railyard::version()); });
  bind_mailbox(module);
  bind_arrays(module);
  bind_survey(module);
  bind_config(module);
  bind_transfer(module);
  bind_region(module);
  bind_blocks(module);
  bind_peer(module);
  bind_engine(module);
}
