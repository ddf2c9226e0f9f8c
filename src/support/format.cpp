#include "support/format.h"

#include <array>
#include <charconv>

#include "fusewright/error.h"

namespace fw {

std::string number_text(double value) {
  std::array<char, 32> digits{};
  const auto result = std::to_chars(digits.data(), digits.data() + digits.size(), value);
  return {digits.data(), result.ptr};
}

std::string fill_pattern(std::string_view pattern, std::initializer_list<std::string> arguments) {
  std::string text;
  std::string_view rest = pattern;
  for (const std::string& argument : arguments) {
    const std::size_t hole = rest.find("{}");
    if (hole == std::string_view::npos) {
      throw fusewright::InternalError("too many arguments for the pattern: " + std::string(pattern));
    }
    text.append(rest.substr(0, hole)).append(argument);
    rest.remove_prefix(hole + 2);
  }
  return text.append(rest);
}

std::string digits_text(double value, int significant_digits) {
  std::array<char, 32> text{};
  const auto result =
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::general, significant_digits);
  return {text.data(), result.ptr};
}

}  // namespace fw
