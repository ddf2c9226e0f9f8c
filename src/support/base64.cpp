#include "support/base64.h"

#include <array>

#include "support/error.h"

namespace fw {
namespace {

constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr unsigned not_a_digit = 64;

constexpr auto digit_values = [] {
  std::array<unsigned, 256> values{};
  values.fill(not_a_digit);
  for (unsigned value = 0; value < digits.size(); ++value) values[digits[value]] = value;
  return values;
}();

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text;
  unsigned pending = 0;
  unsigned bits = 0;
  for (const char byte : bytes) {
    pending = (pending << 8U) | static_cast<unsigned char>(byte);
    for (bits += 8; bits >= 6; bits -= 6) text += digits[(pending >> (bits - 6)) & 63U];
  }
  if (bits > 0) text += digits[(pending << (6 - bits)) & 63U];
  while (text.size() % 4 != 0) text += '=';
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  unsigned pending = 0;
  unsigned bits = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const unsigned value = digit_values[static_cast<unsigned char>(digit)];
    if (value == not_a_digit) throw ValueError("base64 text holds a character that is no digit");
    pending = (pending << 6U) | value;
    for (bits += 6; bits >= 8; bits -= 8) bytes += static_cast<char>(pending >> (bits - 8));
  }
  return bytes;
}

}  // namespace fw
