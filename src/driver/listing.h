#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "support/kernel_source.h"

namespace fw {

/// The sources of a program's kernels as one text, with a prelude that they share given once.
inline std::string listing_of(const std::vector<const KernelSource*>& sources) {
  std::vector<std::string_view> preludes;
  std::string bodies;
  for (const KernelSource* source : sources) {
    // One target's preludes may differ only in that one goes on further.
    std::erase_if(preludes, [&](std::string_view shorter) { return source->prelude.starts_with(shorter); });
    if (std::ranges::none_of(preludes, [&](std::string_view longer) { return longer.starts_with(source->prelude); })) {
      preludes.push_back(source->prelude);
    }
    bodies += (bodies.empty() ? "" : "\n") + source->body;
  }
  std::string text;
  for (const std::string_view prelude : preludes) text += prelude;
  return text + bodies;
}

}  // namespace fw
