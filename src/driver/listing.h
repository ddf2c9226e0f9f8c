#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "support/format.h"
#include "support/kernel_source.h"

namespace fw {

/// The sources of a program's kernels as one text, with a prelude that they share given once.
inline std::string listing_of(const std::vector<const KernelSource*>& sources) {
  std::vector<std::string_view> preludes;
  std::set<std::string_view> helpers;
  std::string bodies;
  for (const KernelSource* source : sources) {
    // One target's preludes may differ only in that one goes on further.
    std::erase_if(preludes, [&](std::string_view shorter) { return source->prelude.starts_with(shorter); });
    if (std::ranges::none_of(preludes, [&](std::string_view longer) { return longer.starts_with(source->prelude); })) {
      preludes.push_back(source->prelude);
    }
    // A GPU kernel's body starts with helpers that all share, and goes on to names that all use for their own things.
    const std::string_view body = source->body;
    const std::size_t own = body.find("using namespace fw;");
    if (own == std::string_view::npos || sources.size() == 1) {
      bodies += format("{}{}", bodies.empty() ? "" : "\n", body);
      continue;
    }
    if (helpers.insert(body.substr(0, own)).second) bodies += body.substr(0, own);
    bodies += format("namespace for_{} {\n{}}\n\n", source->name, body.substr(own));
  }
  std::string text;
  for (const std::string_view prelude : preludes) text += prelude;
  return text + bodies;
}

}  // namespace fw
