#include "tools/results/csv.h"

#include <fmt/core.h>

#include "base/encoding.h"
#include "base/text.h"

namespace railyard::bench {
namespace {

std::string csv_text(std::string_view raw) {
  const std::string text = printable(valid_utf8(raw));
  const std::string_view start = trim(text).substr(0, 1);
  std::string cell = start.find_first_of("=+-@") == 0 ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return text.empty() ? "" : cell + '"';
}

std::string csv_settings(const TextMap& settings) {
  std::vector<std::string> words;
  words.reserve(settings.size());
  for (const auto& [key, value] : settings) words.push_back(fmt::format("{}={}", key, value));
  return csv_text(join(words, " "));
}

std::string csv_outcome(const Outcome& outcome) {
  std::vector<std::string> rails;
  rails.reserve(outcome.rails.size());
  for (const RailUse& rail : outcome.rails) rails.push_back(rail.name);
  return fmt::format("{},{},{},{},{},{}", to_string(outcome.ending),
                     outcome.has_figure() ? fmt::format("{:.6g}", outcome.gbytes_per_s) : "",
                     outcome.latency_us ? fmt::format("{:.6g}", *outcome.latency_us) : "", csv_text(outcome.transport),
                     csv_text(join(rails, " ")), csv_text(outcome.remark()));
}

}  // namespace

std::string format_csv(std::span<const Run> runs) {
  std::string text =
      "version,run,started,from,to,case,program,settings,variables,status,gbytes_per_s,latency_us,transport,rails,"
      "remark\r\n";
  for (const Run& run : runs) {
    const std::string start = fmt::format("{},{},{}", kRunVersion, csv_text(run.name), csv_text(run.started));
    for (const CaseResult& one : run.cases) {
      text += fmt::format("{},{},{},{},{},{},{},{}\r\n", start, csv_text(run.host), csv_text(run.peer),
                          csv_text(one.label()), csv_text(one.program), csv_settings(one.settings),
                          csv_settings(one.variables), csv_outcome(one.outcome));
    }
    for (const PairResult& pair : run.pairs) {
      text += fmt::format("{},{},{},{} to {},railyard,,,{}\r\n", start, csv_text(run.nodes[pair.from].name),
                          csv_text(run.nodes[pair.to].name), pair.from, pair.to, csv_outcome(pair.outcome));
    }
  }
  return text;
}

}  // namespace railyard::bench
