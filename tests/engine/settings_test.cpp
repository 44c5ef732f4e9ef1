#include "engine/settings.h"

#include <cstdlib>

#include "railyard/limits.h"
#include "support/results.h"

namespace railyard::engine {
namespace {

using test::fails;
using test::must;

class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) { setenv(name, value.c_str(), 1); }
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

TEST(Settings, AnArgumentWinsOverAVariableWhichWinsOverItsOlderName) {
  EXPECT_FALSE(must(resolve_settings({})).chunk_bytes);
  const Variable plugin("NCCL_P2P_NET_CHUNKSIZE", "131072");
  EXPECT_FALSE(must(resolve_settings({})).chunk_bytes);
  EXPECT_EQ(must(resolve_settings({})).net_plugin_chunk_bytes, 131072U);
  const Variable older("UCCL_TCPX_CHUNK_BYTES", "65536");
  EXPECT_EQ(must(resolve_settings({})).chunk_bytes, 65536U);
  const Variable newer("RAILYARD_CHUNK_BYTES", "1MiB");
  EXPECT_EQ(must(resolve_settings({})).chunk_bytes, 1U << 20);
  EXPECT_EQ(must(resolve_settings({.chunk_bytes = 8192})).chunk_bytes, 8192U);
}

TEST(Settings, AWrongVariableIsNamedWithItsValue) {
  const std::pair<const char*, std::string> wrong[] = {{"RAILYARD_CHANNELS", "0"},
                                                       {"RAILYARD_CHANNELS", "many"},
                                                       {"UCCL_TCPX_NUM_CHANNELS", "-1"},
                                                       {"RAILYARD_CHUNK_BYTES", "1"},
                                                       {"RAILYARD_CHUNK_BYTES", "1TB"},
                                                       {"RAILYARD_WINDOW", "1.5"},
                                                       {"RAILYARD_COMPRESS", "zip"},
                                                       {"RAILYARD_ENCRYPT", "please"},
                                                       {"RAILYARD_TRANSPORT", "udp"},
                                                       {"RAILYARD_PEER_TIMEOUT", "nan"},
                                                       {"RAILYARD_PEER_TIMEOUT", "0"},
                                                       {"RAILYARD_RAILS", "lo,nosuch0"},
                                                       {"RAILYARD_TX_BINDINGS", "lo"},
                                                       {"RAILYARD_RX_BINDINGS", "nosuch0:0"},
                                                       {"RAILYARD_RX_BINDINGS", "lo:60000"},
                                                       {"RAILYARD_LOG", "loud"},
                                                       {"RAILYARD_LISTEN", ":70000"},
                                                       {"RAILYARD_ADVERTISE", ":7001"},
                                                       {"RAILYARD_ADVERTISE", "0.0.0.0:7001"},
                                                       {"RAILYARD_ADVERTISE", "a:1,b:x"}};
  for (const auto& [name, value] : wrong) {
    const Variable variable(name, value);
    EXPECT_TRUE(fails(validate({}), Code::invalid_argument, name + ("=" + value)));
  }
  EXPECT_TRUE(fails(validate({.policy = "random"}), Code::invalid_argument, "adaptive, round-robin"));
  EXPECT_TRUE(fails(validate({.name = std::string(limits::kNameBytes + 1, 'n')}), Code::invalid_argument, "name"));
  EXPECT_TRUE(fails(validate({.key = ""}), Code::invalid_argument, "key"));
}

TEST(Settings, EncryptionCannotGoWithATransportThatCannotEncrypt) {
  const Variable encrypt("RAILYARD_ENCRYPT", "1");
  EXPECT_TRUE(must(resolve_settings({.transport = "tcp"})).encrypt);
  EXPECT_TRUE(fails(validate({.transport = "fabric"}), Code::invalid_argument, "fabric transport cannot encrypt"));
  EXPECT_FALSE(must(resolve_settings({.transport = "fabric", .encrypt = false})).encrypt);
}

TEST(Settings, NcclsBindingsForOtherNicsAndCpusAreIgnored) {
  const int cpu = allowed_cpus().front();
  const Variable bindings("NCCL_GPUDIRECTTCPX_TX_BINDINGS", "nosuch0:0;lo:" + std::to_string(cpu) + ",60000");
  EXPECT_EQ(must(resolve_settings({})).tx_bindings, (Bindings{{"lo", {cpu}}}));
}

}  // namespace
}  // namespace railyard::engine
