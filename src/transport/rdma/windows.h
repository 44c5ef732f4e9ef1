// What a sender has been told of the peer's memory.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "transport/rdma/protocol.h"

namespace railyard::transport::rdma {

/// One thread owns it. A window serves only the key, secret included, and the direction that it was given for.
class Windows {
 public:
  void learn(const memory::Key& key, bool pull, const Answer& answer);
  void forget(std::uint64_t key_id);

  /// Why the peer gives no windows for this key, or null.
  const std::string* obstacle(const memory::Key& key, bool pull) const;
  /// Replaces `stretches` with those of the chunk. False if a window is missing.
  bool locate(const wire::ChunkHeader& chunk, bool pull, std::vector<RemoteStretch>& stretches) const;

 private:
  using Name = std::tuple<std::uint64_t, decltype(memory::Key::secret), bool>;

  std::map<Name, std::map<std::uint64_t, Window>> windows_;  // each by offset
  std::map<Name, std::string> obstacles_;
};

}  // namespace railyard::transport::rdma
