// Test data, and blocks of host or GPU memory to hold it.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

#include "memory/device.h"
#include "support/results.h"

namespace railyard::test {

/// Depends on the seed and on the position, so that a misplaced chunk shows. Sanitizing it would take most of a
/// test's time.
__attribute__((no_sanitize("address", "thread", "undefined"))) inline std::string pattern(std::size_t bytes,
                                                                                          std::uint64_t seed) {
  std::string data(bytes + 8, '\0');
  char* const out = data.data();
  for (std::size_t at = 0; at < bytes; at += 8) {
    std::uint64_t word = (at + 1 + (seed << 40)) * 0x9e3779b97f4a7c15;
    word ^= word >> 29;
    *reinterpret_cast<std::uint64_t*>(out + at) = word;
  }
  data.resize(bytes);
  return data;
}

/// The same as bf16 values with only a few exponents, which compression shrinks.
__attribute__((no_sanitize("address", "thread", "undefined"))) inline std::string shrinking_pattern(
    std::size_t bytes, std::uint64_t seed) {
  std::string data = pattern(bytes, seed);
  char* const out = data.data();
  for (std::size_t at = 1; at < bytes; at += 2) out[at] = static_cast<char>((out[at] & 0x81) | 0x3c);
  return data;
}

/// Like EXPECT_EQ, but says only where two large strings first differ.
inline ::testing::AssertionResult same_bytes(const std::string& actual, const std::string& expected) {
  if (actual == expected) return ::testing::AssertionSuccess();
  std::size_t at = 0;
  while (at < actual.size() && at < expected.size() && actual[at] == expected[at]) at++;
  return ::testing::AssertionFailure() << actual.size() << " bytes differ from " << expected.size() << " at " << at;
}

class Block {
 public:
  Block(int device, const std::string& contents) : device_(device), bytes_(contents.size()) {
    if (device == kHost) {
      memory_ = memory::Allocation(new std::byte[bytes_ + 1], std::default_delete<std::byte[]>());
    } else {
      memory_ = must(gpu().allocate(bytes_ + 1));
    }
    store(contents);
  }

  void store(const std::string& contents) const { copy(memory_.get(), contents.data(), contents.size()); }
  std::string load() const {
    std::string contents(bytes_, '\0');
    copy(contents.data(), memory_.get(), bytes_);
    return contents;
  }

  /// The block keeps the memory: freeing a GPU's on one of the engine's threads would synchronise the device.
  Buffer buffer() const { return part(0, bytes_); }
  Buffer part(std::size_t offset, std::size_t bytes) const { return {memory_.get() + offset, bytes, device_}; }
  const memory::Allocation& memory() const { return memory_; }

 private:
  memory::Device& gpu() const { return *must(memory::devices().open(device_)); }
  void copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes == 0) return;
    device_ == kHost ? void(std::memcpy(to, from, bytes)) : must(gpu().copy(to, from, bytes));
  }

  int device_;
  std::size_t bytes_;
  memory::Allocation memory_;
};

}  // namespace railyard::test
