#include "codegen/triton/writer.h"

#include <algorithm>
#include <cctype>

namespace fw::triton {
namespace {

std::string indented(const std::string& line) { return line.empty() ? line : "    " + line; }

bool is_name(const std::string& text) {
  return std::isalpha(text[0]) != 0 &&
         std::ranges::all_of(text, [](char c) { return std::isalnum(c) != 0 || c == '_'; });
}

}  // namespace

void Writer::close() {
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  line("{}:", scope.header);
  for (const std::string& inner : scope.lines) line("{}", indented(inner));
}

std::string Writer::fresh(const std::string& stem) {
  const int earlier = stems_[stem]++;
  if (stem.size() == 1) return format("{}{}", stem, earlier);
  return earlier == 0 ? stem : format("{}_{}", stem, earlier);
}

Value Writer::named(const Value& value, const std::string& stem) {
  if (is_name(value.text)) return value;
  const int at = std::max(value.level, scopes_.back().floor);
  const auto [place, is_new] = scopes_[at].names.try_emplace(value.text);
  if (is_new) {
    place->second = fresh(stem);
    scopes_[at].lines.push_back(format("{} = {}", place->second, value.text));
  }
  return {place->second, at};
}

std::string Writer::text() const {
  std::string text;
  for (const std::string& line : scopes_[0].lines) text += indented(line) + "\n";
  return text;
}

}  // namespace fw::triton
