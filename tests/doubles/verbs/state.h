// What the verbs double's objects hold. One lock guards it all.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "base/fd.h"
#include "doubles/verbs/verbs_double.h"
#include "transport/verbs/library.h"

namespace railyard::test::verbs {

struct Context : ibv_context {
  int nic = 0;
  int machine = 0;
  Fd bell;
  std::deque<ibv_event_type> events;
};

struct MemoryRegion : ibv_mr {
  std::uint64_t start = 0;
  std::byte* view = nullptr;
  unsigned access = 0;
  bool on_gpu = false;
};

struct CompletionQueue : ibv_cq {
  struct Entry {
    ibv_wc completion;
    std::uint32_t frees = 0;  // places in the send queue
  };
  std::deque<Entry> entries;
};

struct QueuePair : ibv_qp {
  ibv_qp_cap capacity{};
  std::deque<std::uint64_t> receives;
  std::uint32_t unreaped = 0;
  std::uint32_t unsignalled = 0;
  int remote_nic = -1;
  std::uint32_t remote_pair = 0;
  std::uint32_t send_psn = 0;
  std::uint32_t receive_psn = 0;
  bool used = false;

  Context& owner() const { return *static_cast<Context*>(context); }
};

/// A work request on its way.
struct Packet {
  std::uint32_t from_pair = 0;
  std::uint32_t to_pair = 0;
  std::uint32_t psn = 0;
  ibv_send_wr request{};
  ibv_sge local{};
  std::string held_bytes = {};  // of a write that a fault holds back
};

struct Nic {
  ibv_device device{};
  VerbsDouble::Fault fault = VerbsDouble::Fault::none;
  std::vector<Packet> held;
  std::vector<std::pair<std::byte*, std::string>> unflushed;
  std::map<int, int> queue_pairs;  // by machine
};

struct State {
  VerbsDouble::Settings settings;
  transport::verbs::Library library;
  std::mutex mutex;
  std::deque<Nic> nics;
  std::set<Context*> contexts;
  std::map<std::uint32_t, MemoryRegion*> regions;
  std::map<std::uint32_t, QueuePair*> pairs;
  std::uint32_t last_number = 0;
  int machine = 0;
  VerbsDouble::Counts counts;
  VerbsDouble::Path path;
};

State& state();
/// Fails the test, and gives EINVAL.
int misuse(const char* what);

ibv_cq* create_cq(ibv_context* context, int entries, void*, ibv_comp_channel*, int);
int destroy_cq(ibv_cq* queue);
ibv_qp* create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted);
int modify_qp(ibv_qp* pair, ibv_qp_attr* change, int mask);
int destroy_qp(ibv_qp* pair);
int post_send(ibv_qp* pair, ibv_send_wr* first, ibv_send_wr** refused);
int post_recv(ibv_qp* pair, ibv_recv_wr* first, ibv_recv_wr** refused);
int poll_cq(ibv_cq* queue, int most, ibv_wc* completions);
/// Under the lock.
void deliver(const Packet& packet);

}  // namespace railyard::test::verbs
