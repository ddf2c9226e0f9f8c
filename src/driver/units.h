#pragma once

#include <string>

#include "support/format.h"

namespace fw {

/// Such as "14.2 us" or "1.5 s".
inline std::string duration_text(double seconds) {
  if (seconds >= 0.9995 || seconds == 0) return digits_text(seconds, 3) + " s";
  return seconds >= 0.9995e-3 ? digits_text(seconds * 1e3, 3) + " ms" : digits_text(seconds * 1e6, 3) + " us";
}

/// Such as "1 kernel" or "2 kernels".
inline std::string counted(std::size_t count, std::string_view noun) {
  return format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace fw
