#pragma once

#include <string>
#include <string_view>

namespace fw {

std::string to_base64(std::string_view bytes);

/// Throws ValueError for a character that is no digit.
std::string from_base64(std::string_view text);

}  // namespace fw
