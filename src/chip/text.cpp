#include "chip/text.h"

#include <algorithm>

#include "support/error.h"

namespace fw {

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const auto end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    lines.emplace_back(text.begin(), end);
    text.remove_prefix(lines.back().size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
  }
  return lines;
}

std::string_view trimmed(std::string_view text) {
  // A byte order mark turns up inside files that were joined, and Ctrl-Z at the end of old ones.
  constexpr std::string_view blanks[] = {" ", "\t", "\f", "\x1a", "\u00a0", "\u200b", "\u202f", "\u3000", "\ufeff"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : blanks) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string plain_name(std::string_view text) {
  std::string name = lower_case(text);
  std::erase_if(name, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return name;
}

int position_of(std::string_view name, std::span<const std::string_view> names, std::string_view kind) {
  const auto found = std::ranges::find(names, plain_name(name), plain_name);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  throw ValueError(format("there is no {} '{}'; use one of {}", kind, excerpt(name), join(names)));
}

std::string excerpt(std::string_view text) {
  std::size_t length = std::min<std::size_t>(text.size(), 60);
  while (length > 0 && length < text.size() && (static_cast<unsigned char>(text[length]) & 0xc0U) == 0x80) --length;
  std::string shown(text.substr(0, length));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }, '?');
  return length < text.size() ? shown + "..." : shown;
}

}  // namespace fw
