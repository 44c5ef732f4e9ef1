#include "tools/cli/output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>

#include "base/text.h"

namespace railyard::cli {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";

std::atomic<bool> progress_shown = false;

bool is_terminal(int fd) { return isatty(fd) == 1 && env("TERM") != "dumb"; }

std::string_view escape_code(Style style) {
  switch (style) {
    case Style::bold: return "1";
    case Style::dim: return "2";
    case Style::good: return "32";
    case Style::warning: return "33";
    case Style::bad: return "1;31";
    case Style::plain: break;
  }
  return "0";
}

std::string styled_for(int fd, Style style, std::string_view text) {
  if (style == Style::plain || !is_terminal(fd) || env("NO_COLOR")) return std::string(text);
  return fmt::format("\033[{}m{}\033[0m", escape_code(style), text);
}

std::string draw_bar(double fraction, std::size_t width) {
  const auto filled = static_cast<std::size_t>(std::lround((fraction > 0 ? std::min(fraction, 1.0) : 0) * width));
  std::string drawn;
  for (std::size_t column = 0; column < width; ++column) drawn += column < filled ? "█" : "░";
  return drawn;
}

void write_stream(std::FILE* stream, std::string_view text) {
  if (progress_shown.exchange(false)) std::fwrite(kEraseLine.data(), 1, kEraseLine.size(), stderr);
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

void print_labelled(Style style, std::string_view label, std::string_view line) {
  write_stream(stderr, fmt::format("railyard: {} {}\n", styled_for(STDERR_FILENO, style, label), printable(line)));
}

}  // namespace

bool on_terminal() { return is_terminal(STDOUT_FILENO); }

std::string styled(Style style, std::string_view text) { return styled_for(STDOUT_FILENO, style, text); }

std::string bar(double fraction, std::size_t width) { return on_terminal() ? draw_bar(fraction, width) : ""; }

void print(std::string_view text) { write_stream(stdout, text); }
void print_note(std::string_view line) { write_stream(stderr, printable(line) + "\n"); }
void print_warning(std::string_view line) { print_labelled(Style::warning, "warning:", line); }
void print_error(std::string_view line) { print_labelled(Style::bad, "error:", line); }

bool show_progress(std::string_view label, double fraction) {
  if (!is_terminal(STDERR_FILENO)) return false;
  write_stream(stderr, fmt::format("{} {}", draw_bar(fraction, 20), printable(label)));
  progress_shown = true;
  return true;
}

}  // namespace railyard::cli
