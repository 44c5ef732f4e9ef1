// Compression and decompression by a GPU, in the format of codec/format.h.
//
// Encoding gathers runs of GPU memory into a pinned slot, and decoding scatters a pinned slot into runs. A GPU has one
// codec, which puts the jobs of all threads together into few launches, so that it takes the same few SMs however many
// workers use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "memory/device.h"
#include "memory/extent.h"
#include "railyard/result.h"

namespace railyard::memory {

enum class CodecState : std::uint8_t {
  running,
  done,
  too_large,  ///< The encoding does not fit in the slot, whose contents are now undefined.
  malformed,  ///< The slot holds no encoding of that many bytes. The runs may be partly written.
  /// The job has to be done another way: a stream is held (see driver_gate.h), no SM has come free in time, or the
  /// message has too many runs for a launch. Its output may be partly written.
  declined,
};

/// Owned by one thread at a time. Destroying a running job drops it if it has not been launched, and otherwise waits.
class CodecJob {
 public:
  virtual ~CodecJob() = default;

  /// Launches what waits, and is cheap enough to spin on. Every state but `running` is final. After a final state or
  /// an error the job touches no memory any more, and its bytes are visible to the host and to later GPU work.
  virtual Result<CodecState> poll() = 0;
  /// The size of the encoding, once a job that encodes is done.
  virtual std::size_t encoded_bytes() const = 0;
};

/// Any thread may call it, and no call waits for the GPU. A job starts no earlier than the next poll() of any job.
/// Slots are pinned by this GPU or are its own memory, and begin at a multiple of 16. Messages have the limits of
/// codec/codec.h. Jobs keep no order among them, nor with a CopyQueue.
class DeviceCodec {
 public:
  virtual ~DeviceCodec() = default;

  /// All of `slot` may be overwritten.
  virtual std::unique_ptr<CodecJob> encode(std::span<const Run> message, std::span<std::byte> slot) = 0;
  virtual std::unique_ptr<CodecJob> decode(std::span<const std::byte> encoded, std::span<const Run> message) = 0;

  /// Whether later launches reach their slots themselves or through the copy engines. For tests and benchmarks.
  virtual void configure(CopyPath path) = 0;
};

}  // namespace railyard::memory
