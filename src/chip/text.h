#pragma once

#include <string>
#include <string_view>
#include <vector>

// What the readers of chip files and of traces share.

namespace fw {

/// Lines may end in LF, CRLF or CR.
std::vector<std::string_view> lines_of(std::string_view text);

/// Without the white space at its ends, no-break and zero-width spaces included.
std::string_view trimmed(std::string_view text);

std::string lower_case(std::string_view text);

/// Lower-case letters and digits only, so that "TPU v4" and "tpu_v4" are one name.
std::string plain_name(std::string_view text);

/// Safe to show in a one-line message: cut short, and without control characters.
std::string excerpt(std::string_view text);

}  // namespace fw
