// Two engines on the verbs transport, behind its double.
#pragma once

#include <gmock/gmock.h>

#include "base/scoped_environment.h"
#include "base/units.h"
#include "doubles/fake_devices.h"
#include "doubles/verbs/verbs_double.h"
#include "support/engines.h"
#include "support/warnings.h"

namespace railyard::test {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class OnVerbs : public ::testing::Test {
 protected:
  VerbsDouble& install(const VerbsDouble::Settings& settings = {}) { return verbs_.emplace(settings); }
  EnginePair& connect() { return pair_.emplace(Config{.transport = "verbs"}); }
  EnginePair& start(const VerbsDouble::Settings& settings = {}) {
    install(settings);
    return connect();
  }

  VerbsDouble& verbs() { return *verbs_; }
  VerbsDouble::Counts counts() const { return verbs_->counts(); }
  std::vector<std::string> warnings() const { return warnings_.all(); }

  ScopedEnvironment environment;
  FakeDevices gpus{8};

 private:
  CaughtWarnings warnings_;
  std::optional<VerbsDouble> verbs_;
  std::optional<EnginePair> pair_;
};

}  // namespace railyard::test
