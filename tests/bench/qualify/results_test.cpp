#include "support/results.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <limits>

#include "base/text.h"
#include "tools/report/compare.h"
#include "tools/results/read_json.h"
#include "tools/results/write_json.h"

namespace railyard::bench {
namespace {

using test::fails;
using test::must;

Run run_of(const std::vector<std::pair<std::string, Outcome>>& cases) {
  Run run{.kind = "suite", .name = "night", .variables = {{"UCX_TLS", "tcp"}}, .complete = true};
  for (const auto& [name, outcome] : cases)
    run.cases.push_back(
        {.name = name, .program = "railyard", .varied = {{"size", "8"}, {"op", "read"}}, .outcome = outcome});
  return run;
}

TEST(ResultFile, CutAtAnyByteItGivesExactlyTheResultsThatAreWhole) {
  const Outcome full{.transport = "tcp",
                     .gbytes_per_s = 12.5,
                     .latency_us = 3,
                     .rails = {{.name = "eth1", .bytes = 7, .series = {0, 7}}},
                     .series_seconds = {0, 1},
                     .findings = {{"no_nic", true, "inside"}}};
  const auto run = run_of({{"größe \"}]", full}, {"b", {Ending::hung, "slow"}}});
  const std::string text = format_run(run);
  EXPECT_EQ(format_run(must(parse_run(text))), text);

  const auto end_of = [&](const CaseResult& one) { return text.find(format_entry(one)) + format_entry(one).size(); };
  for (std::size_t size = text.find("\"name\""); size + 1 < text.size(); ++size) {
    const auto cut = must(parse_run(text.substr(0, size) + std::string(size % 2, '\0')));
    ASSERT_EQ(cut.cases.size(), (size >= end_of(run.cases[0])) + (size >= end_of(run.cases[1]))) << size;
    ASSERT_FALSE(cut.complete);
  }
}

TEST(ResultFile, ABugReportIsReadBackWhole) {
  auto run = run_of({{"revocation", {.transport = "verbs", .measured = false}}});
  run.cases[0].log = "a warning\n";
  run.doctor = {{"rdma", "mlx5_0", diagnose::Health::warning, "unused", "use it"}};
  run.peer_doctor = {{"gpu", "", diagnose::Health::ok, "8 x H100"}};
  run.peer_variables = {{"NCCL_IB_TC", "106"}};
  const auto read = must(parse_run(format_run(run)));
  EXPECT_EQ(format_run(read), format_run(run));
  EXPECT_EQ(read.doctor.at(0).health, diagnose::Health::warning);
  EXPECT_EQ(read.peer_doctor.at(0).evidence, "8 x H100");
  EXPECT_EQ(read.cases.at(0).log, "a warning\n");
  EXPECT_EQ(read.cases.at(0).outcome.describe(), "ok");
}

TEST(ResultFile, ACaseMatchesItsBaselineAfterAToolHasSortedTheKeys) {
  const auto baseline = run_of({{"a", {.gbytes_per_s = 10}}});
  auto sorted = baseline;
  std::sort(sorted.cases[0].varied.begin(), sorted.cases[0].varied.end());
  EXPECT_TRUE(must(find_regressions(baseline, {&sorted, 1}, 0.1)).empty());
}

TEST(ResultFile, WhatIsNotOneIsRefusedWithTheCause) {
  const std::string head = R"({"version": 1, "kind": "mesh", "nodes": [{"name": "a"}], "pairs": [)";
  const std::pair<std::string, std::string> wrong[] = {
      {"", "empty"},
      {"[1, 2]", "not the JSON of"},
      {R"({"version": 1, "gpus": []})", "not the JSON of"},
      {R"({"version": 2, "kind": "suite", "cases": [7]})", "version 2, and this release reads version 1"},
      {head + "\n\nnonsense, {}]}", "line 3"},
      {head + R"({"from": 0, "to": 5, "status": "hung"}]})", "1 nodes, and a result from 0 to 5"},
      {head + R"({"status": "ok", "gbytes_per_s": "fast"}]})", "\"gbytes_per_s\" is not a number"},
      {head + R"({"status": "ok", "gbytes_per_s": 1e999}]})", "too large"},
  };
  for (const auto& [text, words] : wrong) EXPECT_TRUE(fails(parse_run(text), Code::invalid_argument, words)) << text;
  EXPECT_TRUE(fails(parse_run(head + std::string(100'000, '[')), Code::limit, "deeper"));
}

TEST(ResultFile, ItReadsTheSameFromALogWithLabelsTimesAndOtherRanks) {
  const std::string text = format_run(run_of({{"a", {.gbytes_per_s = 1}}, {"b", {Ending::hung, "too slow"}}}));
  for (const char* form : {"", "0: ", "[1,0]<stdout>:", "2026-01-31T12:00:00.{}Z ",
                           "10: round {}\n 0: ", "node1: ", "\x1b[3{}mnode1\x1b[0m | ", "0:\xc2\xa0"}) {
    std::string log;
    int number = 7;
    const std::string printed = "round 1 of 2\n" + text + "wrote mesh.json";
    for (const std::string_view line : split(printed, '\n')) {
      log += fmt::format(fmt::runtime(form), ++number) + std::string(line) + "\r\n";
    }
    EXPECT_EQ(format_run(must(parse_run(log))), text) << log;
  }
  std::string broken;
  for (const std::string_view line : split(text, '\n')) {
    for (std::size_t at = 0; at < line.size(); at += 23) broken += fmt::format("0: {}\n", line.substr(at, 23));
  }
  EXPECT_EQ(format_run(must(parse_run(broken))), text) << broken;
  EXPECT_TRUE(fails(parse_run(text + text), Code::invalid_argument, "second document"));
}

TEST(Baseline, PairsMatchByHostAndNotByRank) {
  const auto mesh = [](const char* first, const char* second, double there, double back) {
    return bench::Run{.kind = "mesh",
                      .nodes = {{first}, {second}},
                      .pairs = {{0, 1, {.gbytes_per_s = there}}, {1, 0, {.gbytes_per_s = back}}}};
  };
  const auto before = mesh("a", "b", 10, 5);
  const bench::Run after[] = {mesh("b", "a", 5, 10), mesh("b", "a", 10, 5), mesh("c", "d", 10, 5)};
  EXPECT_THAT(must(find_regressions(before, {&after[0], 1}, 0.1)), ::testing::IsEmpty());
  EXPECT_EQ(must(find_regressions(before, {&after[1], 1}, 0.1)).at(0).label, "a to b");
  EXPECT_TRUE(fails(find_regressions(before, {&after[2], 1}, 0.1), Code::invalid_argument, "in common"));
}

TEST(Baseline, SlowerBrokenAndAbsentCasesAreRegressions) {
  const Outcome ten{.gbytes_per_s = 10};
  const Outcome prompt{.latency_us = 10};
  const auto before = run_of({{"same", ten},
                              {"noisy", ten},
                              {"slower", ten},
                              {"later", prompt},
                              {"sooner", prompt},
                              {"broken", ten},
                              {"absent", ten},
                              {"never worked", {Ending::failed}}});
  const auto after = run_of({{"same", {.gbytes_per_s = 9.1}},
                             {"noisy", ten},
                             {"noisy", {.gbytes_per_s = 1}},
                             {"noisy", ten},
                             {"slower", {.gbytes_per_s = 8.9}},
                             {"later", {.latency_us = 12}},
                             {"sooner", {.latency_us = 5}},
                             {"broken", {Ending::skipped}}});
  std::vector<std::string> names;
  for (const Regression& one : must(find_regressions(before, {&after, 1}, 0.1)))
    names.push_back(one.label.substr(0, one.label.find(' ')));
  EXPECT_THAT(names, ::testing::ElementsAre("slower", "later", "broken", "absent"));

  auto unrelated = run_of({{"other", ten}});
  unrelated.name = "day";
  EXPECT_TRUE(fails(find_regressions(before, {&unrelated, 1}, 0.1), Code::invalid_argument, "in common"));
}

TEST(Figure, HasThreeDigitsWhereSixDecimalsAllowAndNoExponent) {
  EXPECT_EQ(format_figure(1895.2), "1895");
  EXPECT_EQ(format_figure(18.94), "18.9");
  EXPECT_EQ(format_figure(0.25), "0.250");
  EXPECT_EQ(format_figure(8e-5), "0.000080");
  EXPECT_EQ(format_figure(0), "0");
  EXPECT_EQ(format_figure(std::numeric_limits<double>::infinity()), "inf");
}

}  // namespace
}  // namespace railyard::bench
