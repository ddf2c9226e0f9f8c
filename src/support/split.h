#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fw {

/// The runs of characters between any of the separators. None is empty.
inline std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (std::size_t first = text.find_first_not_of(separators); first != std::string_view::npos;) {
    const std::size_t last = text.find_first_of(separators, first);
    parts.emplace_back(text.substr(first, last - first));
    first = text.find_first_not_of(separators, last);
  }
  return parts;
}

}  // namespace fw
