#include "transport/netplugin/connection.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "transport/netplugin/fragments.h"
#include "transport/netplugin/host_checksums.h"
#include "transport/netplugin/listener_sockets.h"
#include "transport/netplugin/setup_turn.h"

namespace railyard::transport::netplugin {
namespace {

// For a set-up that has been given up. TCPX sleeps for 5 s after it has programmed its flow steering, unless told less.
constexpr std::chrono::seconds kSteeringEndsWithin(6);
constexpr std::chrono::seconds kSetupEndsWithin(30);
constexpr std::chrono::milliseconds kWaitWhileClosing(200);

Status copy_through(int gpu, void* to, const void* from, std::size_t bytes) {
  if (gpu == kHost) {
    std::memcpy(to, from, bytes);
    return {};
  }
  RY_ASSIGN(memory::Device* const device, memory::devices().open(gpu));
  return device->copy(to, from, bytes);
}

// The plugin does not say how long its bounce buffer is. Offsets into it have 32 bits.
std::uint64_t mapped_bytes_at(memory::Device& device, const std::byte* data) {
  std::uint64_t bytes = 0;
  for (std::uint64_t step = std::uint64_t{1} << 32; step > 0; step /= 2) {
    if (device.check_range(data, bytes + step)) bytes += step;
  }
  return bytes;
}

}  // namespace

// One set-up call of the plugin, which binds what it makes to the thread's current GPU.
template <class Work>
auto Connection::set_up(int gpu, Work work) const -> decltype(work()) {
  std::unique_ptr<memory::CurrentDevice> current;
  if (gpu != kHost) {
    RY_ASSIGN(memory::Device* const device, memory::devices().open(gpu));
    RY_ASSIGN(current, device->make_current());
  }
  // TCPX's calls never wait for the network, but two at once can map its bounce buffer twice.
  const SetupTurn turn(std::chrono::milliseconds(route_.local.unpacks ? 30'000 : 500));
  return work();
}

std::shared_ptr<Connection> Connection::make(std::shared_ptr<Context> context, Route route, Role role) {
  const auto close = [tasks = context->tasks](Connection* connection) {
    tasks->add([connection] { delete connection; });
  };
  return {new Connection(std::move(context), std::move(route), role), close};
}

Connection::Connection(std::shared_ptr<Context> context, Route route, Role role)
    : context_(std::move(context)), route_(std::move(route)), role_(role), gpu_(choose_gpu()) {}

Connection::~Connection() {
  if (route_.local.unpacks) role_ == Role::receiver ? abort_accept() : await_setup(kSetupEndsWithin);
  // A checksum touches no user's memory, so no fence waits for it, but it may still be reading the plugin's.
  for (auto& [device, stage] : stages_) stage.checksums.reset();
  Plugin& plugin = context_->plugin;
  const auto close = [&] {
    for (const auto& [device, stage] : stages_) {
      if (stage.registration != nullptr) plugin.deregister_memory(comm_, stage.registration);
    }
    if (comm_ != nullptr && role_ == Role::sender) plugin.close_sender(comm_);
    if (comm_ != nullptr && role_ == Role::receiver && !plugin.close_receiver(comm_)) {
      for (const auto& [device, stage] : stages_) context_->rings->retire(stage.ring);
    }
    // A thread of TCPX that is still accepting would go on to use the freed listener.
    if (listener_ != nullptr && !(under_way_ && unpacks())) plugin.close_listener(listener_);
    return Status();
  };
  if (comm_ == nullptr && listener_ == nullptr) return;
  if (!set_up(gpu_, close)) (void)set_up(kHost, close);
}

// It leaves a connection that has opened after all, or an accept that will not end, to the destructor.
void Connection::abort_accept() {
  if (under_way_) (void)try_accept();
  if (listener_ == nullptr || comm_ != nullptr) return;
  const ListenerSockets sockets(handle_);
  // An accept that has all its sockets only sleeps, and then succeeds. TCPX needs those sockets whole to find its flow
  // steering rules again, so they are shut down only if it does not.
  sockets.shut_down(/*accepted_too=*/false);
  await_setup(kSteeringEndsWithin);
  if (under_way_) sockets.shut_down(/*accepted_too=*/true);
  await_setup(kSetupEndsWithin);
  if (under_way_ || comm_ != nullptr) return;
  const auto close = [this] {
    context_->plugin.close_listener(std::exchange(listener_, nullptr));
    return Status();
  };
  if (set_up(gpu_, close)) sockets.close_leftovers();
}

// TCPX frees what it keeps for an accept or connect only in the call that reports the outcome. A connect ends when the
// peer aborts its accept.
void Connection::await_setup(Duration limit) {
  const Time start = Clock::now();
  while (under_way_ && Clock::now() - start < (context_->closing ? Duration(kWaitWhileClosing) : limit)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    (void)(role_ == Role::receiver ? try_accept() : try_connect());
  }
}

// A sender takes a GPU that the engine already uses, one of the NIC's own if it can.
int Connection::choose_gpu() const {
  if (unpacks()) return route_.local_gpu.value();
  const std::uint64_t used = context_->used_gpus;
  for (const int gpu : route_.local.gpus) {
    if ((used >> gpu & 1) != 0) return gpu;
  }
  if (used != 0) return std::countr_zero(used);
  if (!route_.local.unpacks) return kHost;
  return route_.local.gpus.empty() ? 0 : route_.local.gpus.front();
}

Status Connection::listen() {
  RY_ASSIGN(listener_, set_up(gpu_, [&] { return context_->plugin.listen(route_.local.index, handle_); }));
  if (listener_ == nullptr) return fail(Code::system, "the net plugin gave no listener on {}", route_.local.name);
  invitation.handle = handle_.bytes;
  fill_random(invitation.token);
  return {};
}

Status Connection::try_connect() {
  const auto connect = [&] { return context_->plugin.connect(route_.local.index, handle_, device_handle_); };
  under_way_ = false;
  RY_ASSIGN(comm_, set_up(gpu_, connect));
  under_way_ = comm_ == nullptr;
  return {};
}

Status Connection::try_accept() {
  under_way_ = false;
  RY_ASSIGN(comm_, set_up(gpu_, [&] { return context_->plugin.accept(listener_, device_handle_); }));
  under_way_ = comm_ == nullptr;
  return {};
}

Status Connection::dial() {
  handle_.bytes = invitation.handle;
  return try_connect();
}

Status Connection::finish_dialling() {
  const auto connected = [&]() -> Result<bool> {
    if (comm_ == nullptr) RY_TRY(try_connect());
    return comm_ != nullptr;
  };
  RY_TRY(poll("the net plugin to connect", connected));
  return add_stage(gpu_);
}

Status Connection::accept() {
  const auto accepted = [&]() -> Result<bool> {
    RY_TRY(try_accept());
    return comm_ != nullptr;
  };
  RY_TRY(poll("the net plugin to accept", accepted));
  if (unpacks()) RY_TRY(find_bounce_buffer());
  return add_stage(gpu_);
}

Status Connection::find_bounce_buffer() {
  if (device_handle_.type != abi::DeviceType::unpack || device_handle_.version != abi::kUnpackVersion ||
      device_handle_.handle == nullptr || device_handle_.bytes < sizeof unpack_) {
    return fail(Code::version, "the net plugin's connection has no unpack queue of version {}", abi::kUnpackVersion);
  }
  RY_ASSIGN(memory::Device* const device, memory::devices().open(gpu_));
  RY_TRY(device->copy(&unpack_, device_handle_.handle, sizeof unpack_));
  bounce_bytes_ = mapped_bytes_at(*device, unpack_.bounce);
  if (unpack_.queue == nullptr || bounce_bytes_ == 0) {
    return fail(Code::system, "the net plugin's bounce buffer is not memory of GPU {}", gpu_);
  }
  return {};
}

Status Connection::poll(const char* waiting_for, const std::function<Result<bool>()>& attempt) const {
  constexpr Duration kShortestPause = std::chrono::microseconds(50);
  constexpr Duration kLongestPause = std::chrono::milliseconds(5);
  const Duration limit = context_->deadlines.setup;
  const Time deadline = Clock::now() + limit;
  for (Duration pause = kShortestPause;; pause = std::min(2 * pause, kLongestPause)) {
    RY_ASSIGN(const bool done, attempt());
    if (done) return {};
    if (context_->closing) return fail(Code::closed, "the engine closed while waiting for {}", waiting_for);
    if (Clock::now() > deadline) return fail(Code::unreachable, "waited {:g} s for {}", to_seconds(limit), waiting_for);
    std::this_thread::sleep_for(pause);
  }
}

Status Connection::finish_request(Request request) {
  return poll("the first message of a connection", [&]() -> Result<bool> {
    RY_ASSIGN(const auto size, context_->plugin.test(request, sizeof(Token)));
    return size.has_value();
  });
}

Result<Request> Connection::carry_token(const Message& message) {
  Plugin& plugin = context_->plugin;
  Request request = nullptr;
  const auto posted = [&]() -> Result<bool> {
    RY_ASSIGN(request, role_ == Role::sender ? plugin.send(comm_, message) : plugin.receive(comm_, message));
    return request != nullptr;
  };
  RY_TRY(poll("the net plugin to take a request", posted));
  RY_TRY(finish_request(request));
  return request;
}

Status Connection::send_token() {
  const Message message = stage(gpu_)->message(0, sizeof(Token));
  RY_TRY(copy_through(gpu_, message.data, invitation.token.data(), message.bytes));
  RY_TRY(carry_token(message));
  return {};
}

Status Connection::check_token() {
  const Message message = stage(gpu_)->message(0, sizeof(Token));
  RY_ASSIGN(const Request request, carry_token(message));
  Token token{};
  RY_TRY(read_token(message, token));
  if (unpacks()) RY_TRY(context_->plugin.release(comm_, request));
  if (same_secret(token, invitation.token)) return {};
  return fail(Code::corrupt,
              "a connection of the net plugin on {} began with the wrong token: a byte was changed on the way, or "
              "someone other than the peer connected",
              route_.local.name);
}

Status Connection::read_token(const Message& message, Token& token) {
  if (unpacks()) {
    std::vector<abi::Fragment> fragments;
    RY_TRY(take_fragments(token.size(), fragments));
    for (const abi::Fragment& part : fragments) {
      RY_TRY(copy_through(gpu_, &token[part.message_offset], bounce() + part.bounce_offset, part.bytes));
    }
    return {};
  }
  if (stage(gpu_)->on_gpu) {
    RY_ASSIGN(const Request flush, context_->plugin.flush(comm_, message));
    if (flush != nullptr) RY_TRY(finish_request(flush));
  }
  return copy_through(gpu_, token.data(), message.data, token.size());
}

Status Connection::add_stage(int device) {
  const std::vector<int>& own = route_.local.gpus;
  Stage made{.device = unpacks() ? gpu_ : device};
  made.on_gpu = device != kHost && context_->plugin.nics()[route_.local.index].takes_gpu_memory &&
                (!route_.local.unpacks || std::count(own.begin(), own.end(), device) != 0) &&
                (unpacks() || !context_->stages_through_host);
  if (made.device != kHost) {
    RY_ASSIGN(memory::Device* const gpu, memory::devices().open(made.device));
    RY_ASSIGN(auto queue, gpu->make_queue());
    // One launch runs while the next is queued. What arrives meanwhile gathers into one.
    made.copier = std::make_unique<memory::Copier>(std::move(queue), 2);
  }
  Status filled = fill_stage(made);
  if (!filled && made.on_gpu && !unpacks()) {
    if (!context_->stages_through_host.exchange(true)) {
      log(LogLevel::warning, "GPU memory goes through the host, which is slower: {}", filled.error().message);
    }
    made.on_gpu = false;
    filled = fill_stage(made);
  }
  if (filled) stages_.emplace(device, std::move(made));
  return filled;
}

Status Connection::fill_stage(Stage& stage) {
  if (stage.on_gpu || unpacks()) {
    RY_ASSIGN(memory::Device* const gpu, memory::devices().open(stage.device));
    RY_ASSIGN(stage.checksums, gpu->make_checksum_queue());
  } else {
    stage.checksums = std::make_unique<HostChecksums>();
  }

  const RingPlace place{static_cast<int>(route_.local.index), context_->placement.nic_node(route_.local.name),
                        stage.device, stage.on_gpu};
  RY_ASSIGN(stage.ring, unpacks() && stage.on_gpu ? context_->rings->take_common(place) : context_->rings->take(place));
  if (unpacks() && !stage.on_gpu) return {};  // only the kernel writes it

  Fd dmabuf;
  if (stage.on_gpu && context_->plugin.nics()[place.nic].takes_dmabuf) {
    RY_ASSIGN(memory::Device* const gpu, memory::devices().open(stage.device));
    if (auto exported = gpu->export_dmabuf(stage.ring->buffer, stage.ring->buffer_bytes, /*by_pcie=*/false))
      dmabuf = *std::move(exported);
  }
  const auto enrol = [&] {
    return context_->plugin.register_memory(comm_, stage.ring->buffer, stage.ring->buffer_bytes, stage.on_gpu,
                                            dmabuf.get());
  };
  RY_ASSIGN(stage.registration, set_up(stage.on_gpu ? stage.device : gpu_, enrol));
  return {};
}

Stage* Connection::stage(int device) {
  const auto found = stages_.find(device);
  return found == stages_.end() ? nullptr : &found->second;
}

Status Connection::advance_copies() {
  for (auto& [device, stage] : stages_) RY_TRY(stage.copier->advance());
  return {};
}

Status Connection::advance_checksums() {
  for (auto& [device, stage] : stages_) RY_TRY(stage.checksums->advance());
  return {};
}

bool Connection::stop_copies() {
  bool stopped = true;
  for (auto& [device, stage] : stages_) stopped &= stage.copier->stop();
  return stopped;
}

Status Connection::take_fragments(std::size_t message_bytes, std::vector<abi::Fragment>& fragments) {
  return read_fragments(*unpack_.queue, finished_receives_++ % abi::kUnpackSlots, message_bytes, bounce_bytes_,
                        fragments);
}

}  // namespace railyard::transport::netplugin
