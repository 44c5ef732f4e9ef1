// What every transport must do. To run the suite on one, instantiate it in a file of its own, as tcp_test.cpp does.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "doubles/test_gpu.h"
#include "support/engines.h"

namespace railyard::test {

/// A transport, set up in some way, between two kinds of memory.
struct Way {
  std::string name = {};
  /// For both engines. Its transport is the one that the statistics must name.
  Config config;
  /// Runs first, and what it returns lives until the engines have gone. Code::unavailable skips the test.
  std::function<Result<std::shared_ptr<void>>()> prepare = {};
  std::optional<GpuKind> gpu = {};
  int device_a = kHost;
  int device_b = kHost;
  /// The most workers of each engine, however few the CPUs, or 0 for as many as they allow.
  std::size_t workers = 0;
};

/// The way between host memory, between the double's GPU memory, and between CUDA's. With `mixed`, also from either
/// GPU's memory to the host's.
std::vector<Way> on_each_memory(const Way& way, bool mixed = false);

class Conformance : public ::testing::TestWithParam<Way> {
 protected:
  void SetUp() override;

  /// Data that the way compresses, if it compresses at all.
  static std::string pattern(std::size_t bytes, std::uint64_t seed) {
    return GetParam().config.compress == "on" ? shrinking_pattern(bytes, seed) : test::pattern(bytes, seed);
  }
  const Block& on_a(const std::string& contents) { return pair_->block(GetParam().device_a, contents); }
  const Block& on_b(const std::string& contents) { return pair_->block(GetParam().device_b, contents); }
  Engine& a() { return pair_->a; }
  Engine& b() { return pair_->b; }
  Peer& to_a() { return pair_->to_a; }
  Peer& to_b() { return pair_->to_b; }
  TestGpu& gpu() { return *gpu_; }

 private:
  std::unique_ptr<TestGpu> gpu_;
  std::shared_ptr<void> prepared_;
  std::optional<EnginePair> pair_;
};

inline void PrintTo(const Way& way, std::ostream* out) { *out << way.name; }

}  // namespace railyard::test

#define RY_CONFORMS(prefix, ways) \
  INSTANTIATE_TEST_SUITE_P(prefix, Conformance, ::testing::ValuesIn(ways), ::testing::PrintToStringParamName())
