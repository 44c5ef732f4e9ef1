// Two engines on the fabric transport, behind the EFA shim.
#pragma once

#include <gmock/gmock.h>

#include "doubles/efa/efa_shim.h"
#include "doubles/fake_devices.h"
#include "support/engines.h"
#include "support/warnings.h"

namespace railyard::test {

class OnEfa : public ::testing::Test {
 protected:
  void SetUp() override {
    if (libfabric_is_absent()) GTEST_SKIP() << kNoLibfabric;
  }

  EnginePair& start(const EfaShim::Settings& settings = {}) {
    shim_ = must(EfaShim::install(settings));
    return pair_.emplace(Config{.transport = "fabric"});
  }
  const EfaShim& shim() const { return *shim_; }
  std::vector<std::string> warnings() const { return warnings_.all(); }

 private:
  CaughtWarnings warnings_;
  FakeDevices devices_;
  std::shared_ptr<EfaShim> shim_;
  std::optional<EnginePair> pair_;
};

}  // namespace railyard::test
