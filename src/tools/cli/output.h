// Standard output and standard error. Colour and bars appear only on a terminal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace railyard::cli {

enum class Style : std::uint8_t { plain, bold, dim, good, warning, bad };

/// Whether standard output is a terminal, other than a dumb one.
bool on_terminal();

/// `text` for standard output: styled on a terminal, unless NO_COLOR is set.
std::string styled(Style style, std::string_view text);

/// A bar `width` columns wide, filled to `fraction`. Empty unless standard output is a terminal.
std::string bar(double fraction, std::size_t width);

/// Writes to standard output, at once.
void print(std::string_view text);

/// Each writes one line to standard error, without control characters.
void print_note(std::string_view line);
void print_warning(std::string_view line);
void print_error(std::string_view line);

/// Shows a passing line on standard error if that is a terminal, and says whether. The next output replaces it.
bool show_progress(std::string_view label, double fraction);

}  // namespace railyard::cli
