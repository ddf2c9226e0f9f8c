#pragma once

#include <initializer_list>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>

#include "fusewright/types.h"

namespace fw {

/// The shortest text that reads back as the same double.
std::string number_text(double value);

template <class T>
std::string text_of(const T& value);

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += text_of(item);
    first = false;
  }
  return text;
}

/// Strings, numbers, types, ranges (as "[a, b]"), and anything with a `to_string` beside it.
template <class T>
std::string text_of(const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    return std::string(std::string_view(value));
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_same_v<T, char>) {
    return std::string(1, value);
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return number_text(value);
  } else if constexpr (std::is_same_v<T, fusewright::DType>) {
    return std::string(name_of(value));
  } else if constexpr (std::ranges::range<T>) {
    return "[" + join(value) + "]";
  } else {
    return to_string(value);
  }
}

std::string fill_pattern(std::string_view pattern, std::initializer_list<std::string> arguments);

std::string digits_text(double value, int significant_digits);

/// Replaces each "{}" with the next argument. Every other brace is text, which suits generated code.
template <class... Arguments>
std::string format(std::string_view pattern, const Arguments&... arguments) {
  return fill_pattern(pattern, {text_of(arguments)...});
}

}  // namespace fw
