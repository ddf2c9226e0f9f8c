#pragma once

#include <string>
#include <string_view>

namespace fw {

/// The UTF-8 of a file that is in UTF-8 or UTF-16, without its byte order mark. UTF-16 without a mark is recognised if
/// its first character is ASCII.
std::string decode_text(std::string_view bytes);

}  // namespace fw
