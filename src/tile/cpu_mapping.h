#pragma once

#include <string>

namespace fw {

/// How a tile program is laid on a CPU. Blocks are the tasks of its threads, and there is no split.
struct CpuMapping {
  bool operator==(const CpuMapping&) const = default;
};

inline std::string to_string(const CpuMapping& /*mapping*/) { return "cpu"; }

}  // namespace fw
