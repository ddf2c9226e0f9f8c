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
  std::set<std::string_view> instructions;
  std::set<std::string_view> helpers;
  std::string bodies;
  for (const KernelSource* source : sources) {
    // A GPU kernel's body starts with helpers that all share, and goes on to names that all use for their own things.
    const std::string_view body = source->body;
    const std::size_t own = body.find("using namespace fw;");
    // Its prelude ends with the forms of instructions that it uses, each a specialization.
    std::string_view prelude = source->prelude;
    for (std::size_t last = 0;
         own != std::string_view::npos && (last = prelude.rfind("\ntemplate <>\n")) != std::string_view::npos;) {
      instructions.insert(prelude.substr(last));
      prelude = prelude.substr(0, last);
    }
    // Otherwise, one target's preludes may differ only in that one goes on further.
    std::erase_if(preludes, [&](std::string_view shorter) { return prelude.starts_with(shorter); });
    if (std::ranges::none_of(preludes, [&](std::string_view longer) { return longer.starts_with(prelude); }))
      preludes.push_back(prelude);
    if (own == std::string_view::npos || sources.size() == 1) {
      bodies += format("{}{}", bodies.empty() ? "" : "\n", body);
      continue;
    }
    if (helpers.insert(body.substr(0, own)).second) bodies += body.substr(0, own);
    bodies += format("namespace for_{} {\n{}}\n\n", source->name, body.substr(own));
  }
  std::string text;
  for (const std::string_view prelude : preludes) text += prelude;
  for (const std::string_view instruction : instructions) text += instruction;
  return text + bodies;
}

}  // namespace fw
