// Measures the codec on one core, and on GPU 0 if there is one, beside plain copies of the same bytes. It checks what
// it decodes. Rates count plain bytes.
//
//   codec_benchmark FILE...    (benchmarks/real_tensors.py makes suitable files)
#include "codec/codec.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "memory/copier.h"
#include "memory/device_codec.h"

namespace railyard::memory {
namespace {

using Bytes = std::vector<std::byte>;
using Message = std::vector<Run>;

// A file is repeated up to this size, which is more than any cache holds.
constexpr std::size_t kArenaBytes = 256 * kMiB;
constexpr std::size_t kChunkBytes = 2 * kMiB;
constexpr std::size_t kChunks = kArenaBytes / kChunkBytes;
constexpr std::size_t kSlotBytes = codec::max_encoded_bytes(kChunkBytes);

struct Shape {
  const char* name;
  std::size_t block_bytes;
  bool listed;  ///< Each block is a run of its own, as in a paged cache.
  std::size_t misalignment;
  std::size_t in_flight;
};

constexpr Shape kShapes[] = {
    {"contiguous", kChunkBytes, false, 0, 16},
    {"contiguous, one at a time", kChunkBytes, false, 0, 1},
    {"32 KiB pages", 32 * kKiB, true, 0, 16},
    {"1 KiB pages", kKiB, true, 0, 16},
    {"256 B at a stride", 256, false, 0, 16},
    {"2 bytes off alignment", kChunkBytes, false, 2, 16},
    {"1 byte off alignment", kChunkBytes, false, 1, 16},
};

/// Neighbouring chunks interleave their blocks, so that together the chunks cover the arena.
std::vector<Message> cut_into_chunks(std::byte* arena, const Shape& shape) {
  std::vector<Message> chunks(kChunks);
  for (std::size_t i = 0; i < kChunks; i++) {
    const Run all{arena + shape.misalignment + i / 2 * 2 * kChunkBytes + i % 2 * shape.block_bytes, shape.block_bytes,
                  kChunkBytes / shape.block_bytes, 2 * shape.block_bytes};
    if (!shape.listed) chunks[i].push_back(all);
    for (std::size_t k = 0; shape.listed && k < all.count; k++)
      chunks[i].push_back({all.address + k * all.stride, all.bytes});
  }
  return chunks;
}

/// In GB/s, for a `pass` over the whole arena.
Result<double> median_rate(const std::function<Status()>& pass) {
  std::array<double, 5> seconds{};
  for (double& one : seconds) {
    const Time start = Clock::now();
    RY_TRY(pass());
    one = to_seconds(Clock::now() - start);
  }
  std::ranges::sort(seconds);
  return kArenaBytes / 1e9 / seconds[seconds.size() / 2];
}

Result<Bytes> repeat_file(const std::filesystem::path& path) {
  Bytes data(kArenaBytes + kKiB);
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(data.data()), std::ssize(data));
  const std::size_t bytes = file.gcount() / 4 * 4;
  if (bytes == 0) return fail(Code::invalid_argument, "{} cannot be read, or is empty", path.string());
  for (std::size_t at = bytes; at < data.size(); at += bytes) {
    std::memcpy(&data[at], data.data(), std::min(bytes, data.size() - at));
  }
  return data;
}

Status check_equal(const Bytes& decoded, const Bytes& data, const Shape& shape) {
  if (std::memcmp(&decoded[shape.misalignment], &data[shape.misalignment], kArenaBytes) == 0) return {};
  return fail(Code::corrupt, "wrong bytes were decoded");
}

void print_row(std::string_view where, const Shape& shape, const std::vector<std::size_t>& sizes, double encoding,
               double decoding, double copying) {
  double encoded = 0;
  for (const std::size_t size : sizes) encoded += static_cast<double>(size);
  fmt::print("  {:28}{:28}{:8.3f}{:8.1f}{:8.1f}{:8.1f}\n", where, shape.name, kArenaBytes / encoded, encoding, decoding,
             copying);
}

Status measure_host(Bytes& data, const Shape& shape) {
  Bytes slots(kChunks * kSlotBytes);
  Bytes decoded(data.size());
  const std::vector<Message> from = cut_into_chunks(data.data(), shape);
  const std::vector<Message> to = cut_into_chunks(decoded.data(), shape);
  std::vector<std::size_t> sizes(kChunks);
  RY_ASSIGN(const double copying, median_rate([&] {
              for (std::size_t i = 0; i < kChunks; i++) copy_on_host(plan_gather(from[i], &slots[i * kSlotBytes]));
              return Status();
            }));
  RY_ASSIGN(const double encoding, median_rate([&] {
              for (std::size_t i = 0; i < kChunks; i++) {
                sizes[i] = codec::encode(from[i], {&slots[i * kSlotBytes], kSlotBytes}).value();
              }
              return Status();
            }));
  RY_ASSIGN(const double decoding, median_rate([&]() -> Status {
              for (std::size_t i = 0; i < kChunks; i++)
                RY_TRY(codec::decode({&slots[i * kSlotBytes], sizes[i]}, to[i]));
              return {};
            }));
  print_row("one core", shape, sizes, encoding, decoding, copying);
  return check_equal(decoded, data, shape);
}

/// Runs a job for each chunk, `in_flight` at a time, and tells `done` of each.
Status run_jobs(std::size_t in_flight, const std::function<std::unique_ptr<CodecJob>(std::size_t)>& start,
                const std::function<void(std::size_t, CodecJob&)>& done) {
  std::deque<std::unique_ptr<CodecJob>> jobs;
  for (std::size_t finished = 0; finished < kChunks;) {
    while (jobs.size() < in_flight && finished + jobs.size() < kChunks) jobs.push_back(start(finished + jobs.size()));
    RY_ASSIGN(const CodecState state, jobs.front()->poll());
    if (state == CodecState::running) continue;
    if (state != CodecState::done) return fail(Code::device, "a job ended in state {}", static_cast<int>(state));
    done(finished++, *jobs.front());
    jobs.pop_front();
  }
  return {};
}

Status gather_plainly(Copier& copier, const std::vector<Message>& chunks, std::byte* slots, std::size_t in_flight) {
  for (std::size_t i = 0; i < kChunks;) {
    Copier::Ticket last = 0;
    for (std::size_t k = 0; k < in_flight; k++, i++) last = copier.add(plan_gather(chunks[i], slots + i * kSlotBytes));
    while (!copier.done(last)) RY_TRY(copier.advance());
  }
  return {};
}

struct Route {
  const char* name;
  bool pinned;
  CopyPath path;
};

constexpr Route kRoutes[] = {
    {"GPU memory", false, CopyPath::kernel},
    {"pinned memory", true, CopyPath::automatic},
    {"pinned, no copy engines", true, CopyPath::kernel},
};

Status measure_gpu(Device& device, const Bytes& data, const Route& route, std::span<const Shape> shapes) {
  RY_ASSIGN(const Allocation source, device.allocate(data.size()));
  RY_ASSIGN(const Allocation target, device.allocate(data.size()));
  RY_ASSIGN(const Allocation slots,
            route.pinned ? device.allocate_pinned(kChunks * kSlotBytes, -1) : device.allocate(kChunks * kSlotBytes));
  RY_TRY(device.copy(source.get(), data.data(), data.size()));
  RY_ASSIGN(auto queue, device.make_queue());
  Copier copier(std::move(queue));
  DeviceCodec& codec = device.codec();
  codec.configure(route.path);
  for (const Shape& shape : shapes) {
    Bytes decoded(data.size());
    RY_TRY(device.copy(target.get(), decoded.data(), decoded.size()));
    const std::vector<Message> from = cut_into_chunks(source.get(), shape);
    const std::vector<Message> to = cut_into_chunks(target.get(), shape);
    std::vector<std::size_t> sizes(kChunks);
    const auto encode = [&](std::size_t i) {
      return codec.encode(from[i], {slots.get() + i * kSlotBytes, kSlotBytes});
    };
    const auto decode = [&](std::size_t i) { return codec.decode({slots.get() + i * kSlotBytes, sizes[i]}, to[i]); };
    const auto note_size = [&](std::size_t i, CodecJob& job) { sizes[i] = job.encoded_bytes(); };
    RY_ASSIGN(const double copying,
              median_rate([&] { return gather_plainly(copier, from, slots.get(), shape.in_flight); }));
    RY_ASSIGN(const double encoding, median_rate([&] { return run_jobs(shape.in_flight, encode, note_size); }));
    RY_ASSIGN(const double decoding,
              median_rate([&] { return run_jobs(shape.in_flight, decode, [](auto, auto&) {}); }));
    print_row(route.name, shape, sizes, encoding, decoding, copying);
    RY_TRY(device.copy(decoded.data(), target.get(), decoded.size()));
    RY_TRY(check_equal(decoded, data, shape));
  }
  return {};
}

Status measure_files(std::span<char*> paths) {
  if (paths.empty()) return fail(Code::invalid_argument, "name one or more files of tensors");
  const Result<Device*> device = devices().open(0);
  fmt::print("{}\nChunks of 2 MiB; GB/s, medians of 5\n  {:28}{:28}{:>8}{:>8}{:>8}{:>8}\n",
             device ? (*device)->name() : device.error().message, "encodings in", "message", "ratio", "encode",
             "decode", "copy");
  // The first file is tried in every shape, and the others only in the first.
  std::span<const Shape> shapes = kShapes;
  for (const char* path : paths) {
    RY_ASSIGN(Bytes data, repeat_file(path));
    fmt::print("{}\n", path);
    for (const Shape& shape : shapes) {
      if (shape.in_flight > 1) RY_TRY(measure_host(data, shape));
    }
    for (const Route& route : kRoutes) {
      if (device) RY_TRY(measure_gpu(**device, data, route, shapes));
    }
    shapes = shapes.first(1);
  }
  return {};
}

}  // namespace
}  // namespace railyard::memory

int main(int argc, char** argv) {
  const railyard::Status status = railyard::memory::measure_files({argv + 1, argv + argc});
  if (!status) fmt::print(stderr, "codec_benchmark: {}\n", status.error().message);
  return status ? EXIT_SUCCESS : EXIT_FAILURE;
}
