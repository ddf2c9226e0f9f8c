#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace fw {

/// Runs `command FILE -o OUTPUT` on a file of this name and text, and returns the output. Throws BackendError, with the
/// back end, the compiler, the `advice` and the compiler's messages.
std::string run_compiler(std::string_view backend, std::vector<std::string> command, std::string_view file_name,
                         const std::string& text, const std::function<bool()>& cancelled = {},
                         std::string_view advice = "");

}  // namespace fw
