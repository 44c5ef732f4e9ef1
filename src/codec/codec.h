// Lossless compression of 16-bit floats in host memory. format.h describes the encoding, which a GPU also reads and
// writes (memory/device_codec.h).
//
// A message is the blocks of some runs, end to end. It may hold anything, at any alignment and of any length up to
// kMaxBytes: the encoder finds out by itself where the floats are. Any thread may call these functions. They allocate
// nothing.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "base/run.h"
#include "codec/format.h"
#include "railyard/result.h"

namespace railyard::codec {

/// Returns the size of the encoding, or nothing if it does not fit in `out`. max_encoded_bytes() is always enough room.
/// To accept only a gain, give less room than the message has bytes.
std::optional<std::size_t> encode(std::span<const StridedRun> message, std::span<std::byte> out);

/// Fails with Code::corrupt unless `encoded` is an encoding of as many bytes as `message` has. The runs may then be
/// partly written. Whatever `encoded` holds, nothing outside it is read and nothing outside the runs is written.
Status decode(std::span<const std::byte> encoded, std::span<const StridedRun> message);

/// About the factor by which encode() would shrink the message, from a sample that takes a few microseconds.
double estimate_ratio(std::span<const StridedRun> message);

}  // namespace railyard::codec
