// One engine writes two blocks into another's memory, and tells it so. In a real program each has its own process, and
// the address and the descriptor travel by whatever the program has: a store, an RPC, a file.
#include <railyard/railyard.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <vector>

namespace {

template <class T>
T must(railyard::Result<T> result) {
  if (!result) {
    std::cerr << result.error().message << '\n';
    std::exit(1);
  }
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

}  // namespace

int main() {
  constexpr std::size_t kBlockValues = 1 << 18;
  constexpr std::size_t kBlockBytes = kBlockValues * sizeof(int);
  std::vector<int> source(2 * kBlockValues);
  std::vector<int> target(2 * kBlockValues);
  std::iota(source.begin(), source.end(), 1);

  // The target registers its memory, and then has nothing to do. For GPU memory, give the Buffer a `device`.
  const auto receiver = must(railyard::Engine::create({.listen = "127.0.0.1:0"}));
  const auto pool = must(receiver.register_memory({.data = target.data(), .bytes = 2 * kBlockBytes}));

  const auto sender = must(railyard::Engine::create({.name = "sender", .listen = "127.0.0.1:0"}));
  const auto blocks = must(sender.register_memory({.data = source.data(), .bytes = 2 * kBlockBytes}));
  const auto peer = must(sender.connect(receiver.address()));
  const std::vector<railyard::Span> swapped = {
      {.local_offset = 0, .remote_offset = kBlockBytes, .bytes = kBlockBytes},
      {.local_offset = kBlockBytes, .remote_offset = 0, .bytes = kBlockBytes},
  };
  const auto transfer = must(peer.write(blocks, pool.descriptor(), swapped, {.notify = "request 42"}));
  must(transfer.wait());

  // A notification arrives after all its transfer's bytes.
  for (const auto& [from, message] : must(receiver.notifications(railyard::Seconds(10)))) {
    std::cout << from.name() << " wrote " << message << '\n';
  }
  std::rotate(target.begin(), target.begin() + kBlockValues, target.end());
  std::cout << transfer.bytes() << (target == source ? " bytes arrived intact\n" : " bytes, and some are wrong\n");
  return target == source ? 0 : 1;
}
