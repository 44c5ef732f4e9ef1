#include "tools/diagnose/secrets.h"

#include <gtest/gtest.h>

namespace railyard::diagnose {
namespace {

TEST(Secrets, KeysTicketsAndPasswordsAreWithheldAndTheRestStays) {
  const Variables environment = {
      {"RAILYARD_KEY", "hunter2"}, {"hf_token", "hunter2-longer"}, {"UCX_PASS", "e"}, {"NCCL_DEBUG", "WARNING"}};
  EXPECT_EQ(without_secrets("hunter2-longer, hunter2; UCX_PASS=e: the WARNING", environment),
            "[withheld], [withheld]; UCX_PASS=[withheld]: the WARNING");
  EXPECT_EQ(without_secrets("'railyard://abc' via http://me:pw@proxy:80 or http://plain railyard://", {}),
            "'railyard://[withheld]' via http://[withheld] or http://plain railyard://[withheld]");
}

TEST(Secrets, OnlyTuningVariablesAreRecorded) {
  const Variables kept = {{"RAILYARD_WINDOW", "9"}, {"NCCL_IB_PKEY", "32767"}, {"NCCL_COPY", "is [withheld]"}};
  EXPECT_EQ(variables_to_record({{"RAILYARD_WINDOW", "9"},
                                 {"NCCL_IB_PKEY", "32767"},
                                 {"NCCL_COPY", "is hunter2"},
                                 {"RAILYARD_KYE", "hunter2"},
                                 {"FI_CXI_AUTH", "1"},
                                 {"HOME", "/home/me"}}),
            kept);
}

}  // namespace
}  // namespace railyard::diagnose
