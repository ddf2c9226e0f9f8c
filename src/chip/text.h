#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// What the readers of chip files, traces and names share.

namespace fw {

/// Lines may end in LF, CRLF or CR.
std::vector<std::string_view> lines_of(std::string_view text);

/// Without the white space at its ends, no-break and zero-width spaces included.
std::string_view trimmed(std::string_view text);

std::string lower_case(std::string_view text);

/// Lower-case letters and digits only, so that "TPU v4" and "tpu_v4" are one name.
std::string plain_name(std::string_view text);

/// Compares plain names. Throws ValueError, listing the names of this `kind` of thing, if there is no such one.
int position_of(std::string_view name, std::span<const std::string_view> names, std::string_view kind);

/// Safe to show in a one-line message: cut short, and without control characters.
std::string excerpt(std::string_view text);

}  // namespace fw
